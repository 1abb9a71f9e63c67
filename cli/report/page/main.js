// Puts the parts together, and keeps the chosen moment.

class Page {
  constructor(data) {
    this.data = data;
    const {about, keys} = data;
    const grouping = byId('grouping');
    grouping.append(...groupingsOf(data).map(name => new Option(name)));
    grouping.hidden = grouping.length < 2;
    document.title = `${about.file}: Moorage report`;
    byId('source').textContent =
        [about.file, about.format, about.place, plural(about.events, 'event')].join(' \u00b7 ');
    byId('footer').textContent = `Made by Moorage ${about.version}. What Moorage would reserve ` +
        'comes from a replay on a model of a GPU, with no limit.';
    byId('history').hidden = byId('jumps').hidden = about.events === 0;
    showAnswer(data, grouping.value);
    showNotes(data);
    showHistogram(data, 'count');
    this.timeline = new Timeline(data, moment => this.choose(moment));
    this.space = new SpaceMap(data);
    this.jumps = [[byId('to-peak'), PEAK], [byId('to-end'), END], [byId('to-failure'), FAILURE]];
    this.listen();
    this.showLeftovers();
    this.choose(keys.moment[FAILURE] ?? keys.moment[PEAK]);
  }

  listen() {
    const {about, keys} = this.data;
    for (const [button, key] of this.jumps) {
      button.hidden = key >= keys.moment.length;
      button.onclick = () => this.choose(keys.moment[key]);
    }
    byId('event').max = about.events;
    byId('event').step = about.stride > 1 ? 'any' : 1;
    byId('event').onchange = ({target}) => {
      this.choose(Math.min(Math.max(Math.round(target.value), 0), about.events));
    };
    byId('grouping').onchange = () => {
      this.showLeftovers();
      this.choose(this.moment);
    };
    byId('measure').onchange = ({target}) => showHistogram(this.data, target.value);
    onresize = matchMedia('(prefers-color-scheme: dark)').onchange = () => {
      this.timeline.draw();
      this.space.draw();
    };
  }

  choose(wanted) {
    const {data} = this;
    const state = stateAt(data, wanted);
    const groups = groupsAt(data, state, byId('grouping').value);
    const key = data.keys.moment.lastIndexOf(state.moment);
    const at = key === FAILURE ? 'the failure' : ['the peak', 'the end'][state.key];
    this.moment = byId('event').value = state.moment;
    byId('moment').textContent =
        `At ${at ?? `event ${count(state.moment)}`}: ${bytes(state.live)} live`;
    byId('coverage').textContent = state.missing === 0
        ? ''
        : `${bytes(state.missing)} of this (${percent(state.missing, state.live)}) is in blocks ` +
            'left out of this page. They look like gaps in the address space.';
    for (const [button, jump] of this.jumps) {
      button.setAttribute('aria-pressed', data.keys.moment[jump] === state.moment);
    }
    listHolders(byId('holders'), data, groups, state.live, group => this.space.draw(group));
    this.space.show(state, groups);
    this.timeline.choose(state.moment);
  }

  showLeftovers() {
    const state = stateAt(this.data, this.data.about.events);
    const groups = groupsAt(this.data, state, byId('grouping').value);
    const blocks = groups.reduce((sum, group) => sum + group.count, 0);
    byId('leftover-title').textContent = blocks === 0
        ? 'Every block was freed'
        : `Never freed: ${bytes(state.live)} in ${plural(blocks, 'block')}`;
    byId('leftover-caption').textContent = blocks === 0
        ? ''
        : 'Live when the trace ends. Weights belong here; what was allocated again and again ' +
            'may be a leak. Open a row to see when.';
    listHolders(byId('leftovers'), this.data, groups, state.live);
  }
}

addEventListener('DOMContentLoaded', async () => {
  try {
    const data = await loadData(byId('data').textContent);
    document.querySelector('main').hidden = false;
    new Page(data);
    byId('status').hidden = true;
  } catch (error) {
    byId('status').textContent = `This report cannot be shown. It may be cut short, or the ` +
        `browser older than 2023. (${error})`;
    throw error;
  }
});
