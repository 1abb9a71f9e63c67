// The top of the page: what happened and why. Each finding is the parts of one item, or null.

// If the device had room for the request, a limit kept the allocator from taking any of that.
function freeToTake({about}, size) { return about.deviceFree < size ? about.deviceFree : 0; }

function causeOfFailure(data, state, size) {
  const who = data.about.allocator;
  if (state.reserved === undefined) {
    return [
      strong(`Any allocator would have needed ${bytes(state.live + size)}. `),
      'If the device and any limit allow much more, the cause is fragmentation or another ',
      'process. The trace does not show what was reserved, so it cannot tell which.',
    ];
  }
  const unused = Math.max(state.reserved - state.live, 0);
  const held = `${bytes(unused)} of the ${bytes(state.reserved)} that ${who} held was unused`;
  const {deviceFree} = data.about;
  if (unused + freeToTake(data, size) < size) {
    return [
      strong('Too little was left. '),
      `${held}: less than the request, even in one piece. `,
      deviceFree > 0 ? `The device had ${bytes(deviceFree)} free. ` : '',
      deviceFree >= size
          ? 'That was enough, so look for a limit.'
          : 'If the device is much larger, look for a limit or for another process on it.',
    ];
  }
  if (unused < size) {
    return [
      strong('Fragmentation. '),
      `${held}, and the device had ${bytes(deviceFree)} free: enough together, but neither alone.`,
    ];
  }
  const layout = layOut(data, state);
  if (layout.reserved && layout.widestGap < size) {
    const widest = `${state.missing > 0 ? 'at most ' : ''}${bytes(layout.widestGap)}`;
    return [strong('Fragmentation. '), `${held}, but the widest gap was ${widest}.`];
  }
  return [
    strong('There was room, but out of reach. '),
    `${held}. It may have been in pieces, or kept for another stream or pool.`,
  ];
}

function moorageAtFailure(data, state, size) {
  const saved = state.reserved - state.moorage;
  if (!(saved > 0 && saved + freeToTake(data, size) >= size)) return null;
  return [
    strong('Moorage would have had room. '),
    `In a replay it holds ${bytes(state.moorage)} at that point, ${bytes(saved)} less.`,
  ];
}

function overhead(data) {
  const {allocator, partial, peakReserved, peakMoorage} = data.about;
  const peak = data.keys.high[PEAK];
  // What is reserved may have been for a higher peak, outside a partial trace.
  const over = held => partial
      ? bytes(held)
      : `${bytes(held)}, ${percent(Math.max(held - peak, 0), peak)} over the peak`;
  const scope = partial ? 'For this part alone, ' : '';
  const parts = [];
  if (peakReserved > 0) parts.push(`At most, ${allocator} reserved ${over(peakReserved)}. `);
  if (peakMoorage > 0) parts.push(`${scope}Moorage would reserve ${over(peakMoorage)}.`);
  return parts.length > 0 ? parts : null;
}

// In MiB, since a rounded figure might not fit.
function smallestCard({about}) {
  if (about.smallestCard === 0) return null;
  const what = about.wholeRun ? 'this trace' : 'this part of the run';
  return [
    `With Moorage, the smallest card for ${what} has `,
    strong(`${count(about.smallestCard / 2 ** 20)}\u00a0MiB free`),
    about.failures > 0 ? ', which counts a failed request only if the program died of it.' : '.',
  ];
}

function largestHolder(data, state, grouping) {
  const group = groupsAt(data, state, grouping).find(g => g.key !== undefined);
  if (!group) return null;
  const share = strong(`${percent(group.bytes, state.live)} of what was live`);
  if (typeof group.key === 'number') {
    const size = bytes(group.key);
    const what =
        group.count === 1 ? `one block of ${size}` : `${count(group.count)} blocks of ${size}`;
    return [share, ` is ${what}.`];
  }
  const amount = `${bytes(group.bytes)} in ${plural(group.count, 'block')}`;
  return [share, `, ${amount}, is from `, nameOf(group), '.'];
}

// Weights last, and a workspace is a spike. In a short trace the two cannot be told apart.
function lifetimes(data, state) {
  const {events} = data.about;
  // At the very start, a block's life before the trace is unknown.
  if (events < 400 || state.moment === 0 || state.missing > 0) return null;
  const {birth, death, size, pilesUp} = data.blocks;
  const sum = test => state.blocks.reduce((bytes, i) => bytes + (test(i) ? size[i] : 0), 0);
  const lasting = sum(i => !pilesUp[i] && Math.min(death[i], events) - birth[i] >= events / 2);
  const brief = sum(i => death[i] - birth[i] < 100);
  const parts = [strong(`${bytes(lasting)} stays`), ' for most of the trace, as weights do.'];
  if (brief < state.live / 10) return lasting > 0 ? parts : null;
  const spike = [strong(`${bytes(brief)} is a spike`), ' of blocks that live under 100 events. '];
  return lasting > 0 ? [...spike, ...parts] : spike;
}

function growth(data, grouping) {
  if (!data.about.growth) return null;
  const {pilesUp} = data.blocks;
  const blocks = [...pilesUp.keys()].filter(i => pilesUp[i]);
  const [group] = groupsAt(data, {blocks, key: -1, missing: 0}, grouping);
  return [
    strong('Live memory keeps growing. '),
    data.about.growth,
    ...(group ? [' What piles up most: ', nameOf(group), '.'] : []),
  ];
}

function failedRequest(data) {
  const stack = data.strings[data.about.failedStack];
  const earlier = data.about.failures - 1;
  const parts =
      stack ? ['The request came from ', code(withoutFolders(userLine(stack))), '. '] : [];
  if (earlier > 0) parts.push(`${plural(earlier, 'request')} had failed before it.`);
  if (stack) {
    parts.push(
        element('details', '', element('summary', 'quiet', 'Stack'), element('pre', '', stack)));
  }
  return parts.length > 0 ? parts : null;
}

function showBars(title, bars) {
  const known = bars.filter(([, , value]) => value > 0);
  const most = Math.max(...known.map(([, , value]) => value));
  byId('bars').append(element('p', 'quiet', title));
  for (const [label, colour, value] of known) {
    const bar = element('div', 'bar');
    bar.style.width = `${100 * value / most}%`;
    bar.style.background = `var(--${colour})`;
    byId('bars').append(element('p', '', element('span', '', label), strong(bytes(value))), bar);
  }
}

function showAnswer(data, grouping) {
  const {about, keys} = data;
  const size = about.failedSize;
  const failed = about.failures > 0;
  const state = stateAt(data, keys.moment[failed ? FAILURE : PEAK]);
  const held = failed ? {high: state.live, reserved: state.reserved, moorage: state.moorage} : {
    high: state.live,
    reserved: about.peakReserved,
    moorage: about.peakMoorage,
  };
  const bars = curvesOf(data).map(([field, colour, label]) => [label, colour, held[field]]);
  const holder = largestHolder(data, state, grouping);
  let findings;
  if (failed) {
    byId('headline').textContent =
        `Out of memory: a request for ${bytes(size)} failed with ${bytes(state.live)} live`;
    findings = [
      causeOfFailure(data, state, size), moorageAtFailure(data, state, size), smallestCard(data),
      holder, growth(data, grouping), failedRequest(data)
    ];
    showBars('At the failure', [...bars, ['Asked for', 'failure', size]]);
  } else {
    byId('headline').textContent = about.events === 0
        ? `${bytes(state.live)} is live in this snapshot, which has no history`
        : about.hasPeak ? `Live memory peaks at ${bytes(state.live)}`
                        : `The run's peak is unknown: at least ${bytes(state.live)}`;
    findings = [
      holder, growth(data, grouping), lifetimes(data, state), overhead(data), smallestCard(data)
    ];
    showBars('The most at any moment', bars);
  }
  if (about.ending) findings.unshift([strong(about.ending)]);
  byId('findings').append(...findings.filter(Boolean).map(parts => element('li', '', ...parts)));
}

// Says where the page shows less than everything.
function showNotes(data) {
  const {about} = data;
  const kept = data.blocks.size.length;
  const notes = [
    about.stride > 1 &&
        `To keep this page small, each point in time stands for ${count(about.stride)} events, ` +
            'and shows their highest and lowest. Peaks are exact.',
    kept < about.blocks &&
        `This page has ${count(kept)} of the ${count(about.blocks)} blocks: first those live at ` +
            'the peak, the last failure or the end, then the largest by size times lifetime. ' +
            'Totals count them all.',
    about.lostStrings > 0 &&
        `${count(about.lostStrings)} names and stacks of the smallest holders are left out.`,
    about.lostSegments > 0 && 'There are too many reserved ranges to show in the address space.',
    about.failures > data.failures.moment.length &&
        `Only the last ${count(data.failures.moment.length)} failures are marked.`,
    about.earlier > 0 &&
        `${plural(about.earlier, 'block')} predate the history. The replay gives them a fresh ` +
            'heap, which favours Moorage.',
    data.strings.length <= 2 &&
        'This trace has no names or stacks, so blocks are told apart by size.',
    ...data.notes,
  ];
  byId('notes').append(...notes.filter(Boolean).map(note => element('li', '', note)));
}
