// Groups live blocks by who holds them, and lists the groups.

const HOLDER_COLOURS = 7;

// For each stack, the frame that line.c has chosen. A stack of one frame has no entry.
const lines = new Map();
const userLine = stack => lines.get(stack) ?? stack;

const withoutFolders = line =>
    line.slice(0, 500).replace(/[^\s(]*([\\/])(?=[^\s\\/]+[\\/][^\s\\/])/g, '\u2026$1');

// Each gives a block's key. A string is the trace's own text, and a number a size or a stream.
const GROUPINGS = {
  'by name or line': b => b.name || (b.stack ? userLine(b.stack) : b.size),
  'by whole stack': b => b.stack || b.name || b.size,
  'by size': b => b.size,
  'by stream': b => b.stream,
};

function groupingsOf(data) {
  const {name, stack, stream} = data.blocks;
  const useful = [name.some(Boolean) || stack.some(Boolean), stack.some(Boolean), true];
  return Object.keys(GROUPINGS).filter((_, i) => useful[i] ?? stream.some(s => s !== stream[0]));
}

function blockAt(data, i) {
  const {name, stack, size, stream} = data.blocks;
  const text = data.strings;
  return {name: text[name[i]], stack: text[stack[i]], size: size[i], stream: stream[i]};
}

function labelOf(key, grouping) {
  if (key === undefined) return 'blocks left out of this page';
  if (grouping === 'by stream') return key === 0 ? 'the default stream' : `stream ${key}`;
  if (typeof key === 'number') return `blocks of ${bytes(key)}`;
  return key.includes('\n') ? withoutFolders(userLine(key)) : key;
}

// The groups, largest first. They add up to all that is live, whatever the page lacks.
function groupsAt(data, state, grouping) {
  const groups = new Map();
  const add = (block, blocks, size, spilled = 0) => {
    const key = GROUPINGS[grouping](block);
    if (!groups.has(key)) {
      groups.set(key, {key, count: 0, bytes: 0, spilled: 0, blocks: [], largest: 0});
    }
    const group = groups.get(key);
    group.count += blocks;
    group.bytes += size;
    group.spilled += spilled;
    if (size > group.largest) [group.largest, group.example] = [size, block];
    return group;
  };
  const {size, spilled} = data.blocks;
  for (const i of state.blocks) add(blockAt(data, i), 1, size[i], spilled[i]).blocks.push(i);
  const {rest, strings} = data;
  rest.key.forEach((key, i) => {
    if (key !== state.key) return;
    add({name: strings[rest.name[i]], stack: strings[rest.stack[i]]}, rest.count[i], rest.bytes[i],
        rest.spilled[i]);
  });
  if (state.key < 0 && state.missing > 0) add({}, NaN, state.missing);
  return [...groups.values()].sort((a, b) => b.bytes - a.bytes).map((group, rank) => {
    group.grouping = grouping;
    group.colour = rank < HOLDER_COLOURS ? `holder-${rank}` : 'other';
    return group;
  });
}

function nameOf(group) {
  const label = labelOf(group.key, group.grouping);
  if (typeof group.key !== 'string') return label;
  return code(group.key === group.example.name ? label.slice(0, 500) : withoutFolders(label));
}

function describeGroup(data, group) {
  const {birth, size} = data.blocks;
  const parts = [];
  if (group.blocks.length > 0) {
    const [first, last] = [birth[group.blocks[0]], birth[group.blocks.at(-1)]];
    const when = at => at === 0 ? 'before the history began' : `at event ${count(at)}`;
    const largest = group.blocks.reduce((most, i) => Math.max(most, size[i]), 0);
    const some = group.blocks.length === group.count ? '' : 'Of those in this page: ';
    const times = first === last ? `Allocated ${when(first)}.`
                                 : `First allocated ${when(first)}, last ${when(last)}.`;
    parts.push(element('p', 'quiet', `${some}${times} The largest has ${count(largest)} bytes.`));
  }
  if (group.example.stack) {
    parts.push(element('p', 'quiet', 'Stack of the largest, innermost first:'));
    parts.push(element('pre', '', group.example.stack));
  }
  return element('div', '', ...parts);
}

function holderRow(data, group, total, onPoint) {
  const spilled = group.spilled > 0 ? `, of which ${bytes(group.spilled)} spilled to RAM` : '';
  const summary = element(
      'summary', '', onPoint ? swatch(group.colour) : element('span'),
      element('strong', 'figure', bytes(group.bytes)),
      element('span', 'figure quiet', percent(group.bytes, total)),
      element('span', 'label', nameOf(group), spilled),
      element('span', 'figure quiet', group.count ? plural(group.count, 'block') : ''));
  const row = element('details', 'holder', summary);
  row.addEventListener('toggle', () => row.append(describeGroup(data, group)), {once: true});
  summary.onpointerenter = () => onPoint?.(group);
  summary.onpointerleave = () => onPoint?.(null);
  return row;
}

function listHolders(list, data, groups, total, onPoint, shown = 10) {
  list.replaceChildren(...groups.slice(0, shown).map(g => holderRow(data, g, total, onPoint)));
  if (groups.length <= shown) return;
  const rest = groups.slice(shown).reduce((sum, group) => sum + group.bytes, 0);
  const more = element('button', '', 'Show more');
  more.onclick = () => listHolders(list, data, groups, total, onPoint, shown + 50);
  const text = `${count(groups.length - shown)} more hold ${bytes(rest)}. `;
  list.append(element('p', 'quiet', text, more));
}
