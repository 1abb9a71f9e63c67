// Unpacks what pack.c wrote, and answers questions about moments.
//
// Moment m is the state after m events. A block is live from its birth up to, but not at, its
// death. A point of the series stands for `stride` moments, of which the highest can be chosen.

const PEAK = 0;
const END = 1;
const FAILURE = 2;

async function inflate(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream('deflate'));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function readNumbers(planes, count, width, rising) {
  const values = new Float64Array(count);
  for (let plane = 0, scale = 1; plane < width; plane++, scale *= 256) {
    for (let i = 0; i < count; i++) values[i] += planes[plane * count + i] * scale;
  }
  for (let i = 1; rising && i < count; i++) values[i] += values[i - 1];
  return values;
}

// A column named "a.b" becomes data.a.b.
function readColumns(raw) {
  const data = {};
  const decode = part => new TextDecoder('utf-8', {ignoreBOM: true}).decode(part);
  for (let at = 0; at < raw.length;) {
    const end = raw.indexOf(10, at);
    const [name, type, ...shape] = decode(raw.subarray(at, end)).split(' ');
    const [count, width] = shape.map(Number);
    at = end + 1 + count * width;
    const body = raw.subarray(end + 1, at);
    const value = type === 'text' ? decode(body).split('\0').slice(0, -1)
                                  : readNumbers(body, count, width, type === 'rising');
    const [table, field] = name.split('.');
    data[table] = field ? {...data[table], [field]: value} : value;
  }
  return data;
}

async function loadData(base64) {
  const data = readColumns(await inflate(base64));
  for (const [name, column] of Object.entries(data.about)) data.about[name] = column[0];
  data.lines.forEach((line, i) => line && lines.set(data.strings[i], line));
  const {blocks, series} = data;
  blocks.death = blocks.life.map((life, i) => life === 0 ? Infinity : blocks.birth[i] + life);
  series.low = series.high.map((high, i) => high - series.spread[i]);
  return data;
}

// The first index whose value is at least `value`.
function lowerBound(sorted, value) {
  let low = 0;
  for (let high = sorted.length; low < high;) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

function pointOf(data, moment) { return Math.floor(moment / data.about.stride); }

// The figures at a moment or, if the page lacks those, at the highest one near it.
function figuresAt(data, wanted) {
  const key = data.keys.moment.indexOf(wanted);
  const [table, i] = key >= 0 ? [data.keys, key] : [data.series, pointOf(data, wanted)];
  return {
    key,
    moment: table.moment[i],
    live: table.high[i],
    reserved: table.reserved[i],
    moorage: table.moorage[i],
    time: table.time[i],
  };
}

// The figures with the page's live blocks, and the bytes of those that it lacks.
function stateAt(data, wanted) {
  const state = {...figuresAt(data, wanted), blocks: []};
  const {birth, death, size} = data.blocks;
  let shown = 0;
  for (let i = 0; i < birth.length && birth[i] <= state.moment; i++) {
    if (death[i] <= state.moment) continue;
    state.blocks.push(i);
    shown += size[i];
  }
  state.missing = birth.length === data.about.blocks ? 0 : Math.max(state.live - shown, 0);
  return state;
}
