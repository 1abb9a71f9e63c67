// The table of sizes and lifetimes. Its classes are those of history.h.

const SIZE_CLASSES = 13;
const LIFE_CLASSES = 10;

function sizeLabel(column) {
  const bound = 256 * 4 ** Math.min(column, SIZE_CLASSES - 2);
  return `${column === SIZE_CLASSES - 1 ? '>' : '\u2264'}\u00a0${bytes(bound, true)}`;
}

function lifeLabel(row) {
  return row === LIFE_CLASSES - 1 ? 'never freed' : `under ${count(10 ** (row + 1))} events`;
}

function showHistogram(data, measure) {
  const cells = data.histogram[measure];
  const at = (row, column) => cells[row * SIZE_CLASSES + column];
  const sum = (rows, columns) =>
      rows.flatMap(r => columns.map(c => at(r, c))).reduce((a, b) => a + b, 0);
  const upTo = n => [...Array(n).keys()];
  const rows = upTo(LIFE_CLASSES).filter(row => sum([row], upTo(SIZE_CLASSES)) > 0);
  const columns = upTo(SIZE_CLASSES).filter(column => sum(rows, [column]) > 0);
  const most = Math.max(...cells);
  const figure = value => value === 0 ? '' : (measure === 'bytes' ? bytes : count)(value);
  const shaded = value => {
    const cell = element('td', '', figure(value));
    const depth = Math.round(55 * Math.sqrt(value / most));
    cell.style.background = `color-mix(in srgb, var(--live) ${depth}%, var(--panel))`;
    return cell;
  };
  const head = text => element('th', '', text);
  const total = (r, c) => element('td', '', strong(figure(sum(r, c))));
  const line = (label, middle, last) => element('tr', '', head(label), ...middle, last);
  byId('histogram')
      .replaceChildren(
          line('', columns.map(column => head(sizeLabel(column))), head('all')),
          ...rows.map(
              r => line(lifeLabel(r), columns.map(c => shaded(at(r, c))), total([r], columns))),
          line('all', columns.map(column => total(rows, [column])), total(rows, columns)));
}
