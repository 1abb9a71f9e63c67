// The address space at a moment: ranges of addresses laid end to end, and wrapped like text.

// What the traced allocator held, as [start, end] by address. Null if the page does not know.
function reservedRanges(data, moment) {
  const {segments} = data;
  if (segments.moment.length === 0) return null;
  const edges = new Map();
  const step = (address, change) => edges.set(address, (edges.get(address) ?? 0) + change);
  const starts = new Set();
  for (let i = 0; i < segments.moment.length && segments.moment[i] <= moment; i++) {
    const [address, sign] = [segments.address[i], segments.released[i] ? -1 : 1];
    step(address, sign);
    step(address + segments.size[i], -sign);
    starts[sign > 0 ? 'add' : 'delete'](address);
  }
  const ranges = [];
  let depth = 0;
  for (const address of Float64Array.from(edges.keys()).sort()) {
    if (depth > 0) ranges.at(-1)[1] = address;
    const continues = depth > 0 && !starts.has(address);
    depth += edges.get(address);
    if (depth > 0 && !continues) ranges.push([address, address]);
  }
  return ranges;
}

// Joins ranges that overlap or, by less than `reach`, miss each other.
function joinRanges(ranges, reach) {
  const joined = [];
  for (const [start, end] of ranges.sort((a, b) => a[0] - b[0])) {
    const last = joined.at(-1);
    if (last && start - last[1] < reach) {
      last[1] = Math.max(last[1], end);
    } else {
      joined.push([start, end]);
    }
  }
  return joined;
}

// If any block crosses from one range into the next, ranges that touch are one piece of memory.
function expandable(reserved, spans) {
  const starts = reserved.map(([start]) => start);
  return spans.some(([start, end]) => starts[lowerBound(starts, start + 1)] < end);
}

// `pieces` are the blocks and the gaps, in order; `at` is a piece's offset in the picture.
function layOut(data, state) {
  const {address, size} = data.blocks;
  const blocks = [...state.blocks].sort((a, b) => address[a] - address[b]);
  const reserved = reservedRanges(data, state.moment);
  const spans = blocks.map(i => [address[i], address[i] + size[i]]);
  const reach = reserved ? Number(expandable(reserved, spans))
                         : 2 ** Math.ceil(Math.log2(state.live / 64 + 1));
  const layout = {pieces: [], boundaries: [], total: 0, widestGap: 0, reserved, reach};
  const add = (start, length, block) => {
    layout.pieces.push({at: layout.total, start, length, block});
    layout.total += length;
    if (block === undefined) layout.widestGap = Math.max(layout.widestGap, length);
  };
  let next = 0;
  for (let [start, end] of joinRanges(spans.concat(reserved ?? []), reach)) {
    layout.boundaries.push(layout.total);
    for (; next < blocks.length && address[blocks[next]] < end; next++) {
      const i = blocks[next];
      if (address[i] > start) add(start, address[i] - start);
      add(address[i], size[i], i);
      start = Math.max(start, address[i] + size[i]);
    }
    if (end > start) add(start, end - start);
  }
  return layout;
}

class SpaceMap {
  static ROWS = 20;

  constructor(data) {
    this.data = data;
    this.canvas = byId('space');
    this.canvas.onpointermove = event => showTip(event, this.describe(event));
    this.canvas.onpointerleave = event => showTip(event, []);
  }

  show(state, groups) {
    this.state = state;
    this.layout = layOut(this.data, state);
    this.offsets = Float64Array.from(this.layout.pieces, piece => piece.at);
    this.groupOf = new Map();
    for (const group of groups) group.blocks.forEach(i => this.groupOf.set(i, group));
    this.draw();
  }

  // What lies under the middle of a pixel. Pixels are numbered along the rows.
  pieceAt(pixel) {
    const offset = (pixel + 0.5) * this.layout.total / (SpaceMap.ROWS * this.canvas.clientWidth);
    return this.layout.pieces[lowerBound(this.offsets, offset) - 1];
  }

  draw(pointed) {
    const {pen, width, height} = surfaceOf(this.canvas);
    const pitch = height / SpaceMap.ROWS;
    const colours = {};
    const paint = (colour, pixel, length) => {
      pen.fillStyle = colours[colour] ??= colourOf(colour);
      pen.fillRect(pixel % width, Math.floor(pixel / width) * pitch, length, pitch - 2);
    };
    const gap = this.layout.reserved ? 'unused' : 'panel';
    for (let pixel = 0, end = 1; this.layout.total > 0 && pixel < SpaceMap.ROWS * width; end++) {
      const piece = this.pieceAt(pixel);
      const goesOn = this.pieceAt(end) === piece;
      if (goesOn && end % width !== 0) continue;
      const group = this.groupOf.get(piece.block);
      const length = end - pixel;
      pen.globalAlpha = pointed && group !== pointed ? 0.2 : 1;
      paint(group?.colour ?? gap, pixel, !goesOn && length > 3 ? length - 0.5 : length);
      pixel = end;
    }
    pen.globalAlpha = 1;
    const {boundaries, total} = this.layout;
    const marks =
        new Set(boundaries.slice(1).map(at => Math.floor(at / total * SpaceMap.ROWS * width)));
    for (const pixel of marks) paint('ink', pixel, 1);
    byId('space-caption').replaceChildren(...this.caption(total / (SpaceMap.ROWS * width)));
  }

  caption(grain) {
    const {reserved, reach, total, widestGap} = this.layout;
    const {about} = this.data;
    if (total === 0) return ['Nothing is held at this moment.'];
    const parts = [];
    if (about.modelAddresses) {
      parts.push('The trace has no addresses, so these are from the replay on Moorage. ');
    }
    if (reserved) {
      const widest = this.state.missing > 0 ? ', or in blocks left out of this page'
                                            : `; the widest gap is ${bytes(widestGap)}`;
      parts.push(swatch('unused'), `Reserved but unused${widest}. Thin lines part the segments. `);
    } else {
      parts.push(
          'Gaps may or may not be reserved. ',
          `Those of ${bytes(reach, true)} or more are cut out, at the thin lines. `);
    }
    const row = bytes(total / SpaceMap.ROWS);
    return [...parts, `A row is ${row}, so blocks under ${bytes(Math.ceil(grain))} may not show.`];
  }

  describe(event) {
    const row = Math.floor(event.offsetY / this.canvas.clientHeight * SpaceMap.ROWS);
    const piece = this.pieceAt(row * this.canvas.clientWidth + Math.floor(event.offsetX));
    if (!piece) return [];
    const where = `${bytes(piece.length)} at 0x${piece.start.toString(16)}`;
    if (piece.block === undefined) return [`A gap of ${where}`];
    const {name, stack} = blockAt(this.data, piece.block);
    const [birth, death] =
        [this.data.blocks.birth, this.data.blocks.death].map(c => c[piece.block]);
    return [
      where,
      name.slice(0, 500),
      stack && withoutFolders(userLine(stack)),
      birth === 0 ? 'Allocated before the history began' : `Allocated at event ${count(birth)}`,
      death === Infinity ? 'Never freed' : `Freed at event ${count(death)}`,
    ].filter(Boolean);
  }
}
