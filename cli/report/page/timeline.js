// Live and reserved memory over time. A column of pixels shows the highest and the lowest of all
// that falls in it, so no peak is lost at any zoom.

// The series that this trace has: [field, colour, label].
function curvesOf(data) {
  return [
    ['high', 'live', 'Live'],
    ['reserved', 'reserved', `Reserved by ${data.about.allocator}`],
    ['moorage', 'moorage', 'Moorage would reserve'],
  ].filter(([field]) => data.series[field].length > 0);
}

function ticks(from, to, step) {
  const made = [];
  for (let i = Math.ceil(from / step); i * step <= to; i++) made.push(i * step);
  return made;
}

function decimalStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return [1, 2, 5, 10].map(n => n * power).find(step => step >= least);
}

class Timeline {
  static LEFT = 64;
  static TOP = 18;
  static BOTTOM = 22;

  constructor(data, onChoose) {
    this.data = data;
    this.onChoose = onChoose;
    this.canvas = byId('timeline');
    this.curves = curvesOf(data);
    this.last = data.series.high.length - 1;
    [this.from, this.to] = [0, this.last];  // the points in view
    this.chosen = 0;
    byId('legend').append(
        ...this.curves.map(([, colour, label]) => element('span', '', swatch(colour), label)));
    byId('axis').hidden = !(data.series.time.at(-1) > data.series.time[0]);
    byId('axis').onchange = () => this.draw();
    byId('zoom-in').onclick = () => this.zoom(1 / 4);
    byId('zoom-out').onclick = () => this.zoom(4);
    byId('zoom-all').onclick = this.canvas.ondblclick = () => this.look(0, this.last);
    this.listen();
  }

  listen() {
    const {canvas} = this;
    canvas.onpointerdown = event => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.drag = [event.offsetX, event.offsetX];
    };
    canvas.onpointermove = event => {
      showTip(event, this.drag ? [] : this.describe(this.momentNear(event.offsetX)));
      if (!this.drag) return;
      this.drag[1] = event.offsetX;
      this.draw();
    };
    canvas.onpointerup = () => {
      if (!this.drag) return;
      const [left, right] = this.drag.sort((a, b) => a - b);
      this.drag = null;
      if (right - left < 5) return this.onChoose(this.momentNear(left));
      this.look(this.pointAt(left), this.pointAt(right) + 1);
    };
    canvas.onpointerleave = canvas.onpointercancel = event => {
      this.drag = null;
      showTip(event, []);
    };
    canvas.onkeydown = event => {
      const step = {ArrowLeft: -1, ArrowRight: 1}[event.key];
      const moment = this.data.series.moment[pointOf(this.data, this.chosen) + step];
      if (moment === undefined) return;
      event.preventDefault();
      this.onChoose(moment);
    };
  }

  // Marks a moment, and brings it into view.
  choose(moment) {
    this.chosen = moment;
    const point = pointOf(this.data, moment);
    if (point < this.from || point > this.to) return this.zoom(1);
    this.draw();
  }

  zoom(factor) {
    const span = (this.to - this.from) * factor;
    const centre = pointOf(this.data, this.chosen);
    this.look(centre - span / 2, centre + span / 2);
  }

  look(from, to) {
    const span = Math.min(Math.max(Math.round(to - from), 8), this.last);
    this.from = Math.min(Math.max(Math.round(from), 0), this.last - span);
    this.to = this.from + span;
    this.draw();
  }

  get byClock() {
    const {time} = this.data.series;
    return byId('axis').value === 'time' && time[this.to] > time[this.from];
  }

  // The last point that begins at or before `x`.
  pointAt(x) {
    const value = this.start + (x - Timeline.LEFT) / this.scale;
    const after = lowerBound(this.positions, Math.floor(value) + 1);
    return Math.min(Math.max(after - 1, this.from), this.to);
  }

  xOf(point) { return Timeline.LEFT + (this.positions[point] - this.start) * this.scale; }

  // A click beside a spike means the spike, and one beside a marked moment means that.
  momentNear(x) {
    const {keys, series} = this.data;
    const [first, last] = [this.pointAt(x - 2), this.pointAt(x + 2)];
    const marked = [keys.moment[FAILURE], keys.moment[PEAK]].find(moment => {
      return pointOf(this.data, moment) >= first && pointOf(this.data, moment) <= last;
    });
    let best = first;
    for (let i = first; i <= last; i++) best = series.high[i] > series.high[best] ? i : best;
    return marked ?? series.moment[best];
  }

  describe(moment) {
    const at = figuresAt(this.data, moment);
    const value = field => bytes(field === 'high' ? at.live : at[field]);
    return [
      `Event ${count(at.moment)}${at.time === undefined ? '' : `, at ${seconds(at.time)}`}`,
      ...this.curves.map(([field, , label]) => `${label}: ${value(field)}`),
    ];
  }

  // For each column of pixels, the highest or lowest value. A value lasts until the next.
  columns(values, pick, count) {
    const result = new Float64Array(count);
    for (let x = 0, i = this.from; x < count; x++) {
      const next = this.start + (x + 1) / this.scale;
      result[x] = values[i];
      while (i < this.to && this.positions[i + 1] < next) result[x] = pick(result[x], values[++i]);
    }
    return result;
  }

  draw() {
    if (this.last === 0) return;
    const {series, about} = this.data;
    const {pen, width, height} = surfaceOf(this.canvas);
    const columns = Math.max(width - Timeline.LEFT - 2, 8);
    this.positions = this.byClock ? series.time : series.moment;
    this.start = this.positions[this.from];
    // The last point gets as much room as the average one.
    const room = columns - Math.max(columns / (this.to - this.from + 1), 4);
    this.scale = room / (this.positions[this.to] - this.start);
    const highs = this.curves.map(([field]) => this.columns(series[field], Math.max, columns));
    const top = Math.max(1, ...highs.map(column => Math.max(...column))) * 1.04;
    const floor = height - Timeline.BOTTOM;
    const yOf = value => floor - value / top * (floor - Timeline.TOP);
    const outline = (values, colour) => {
      pen.fillStyle = pen.strokeStyle = colourOf(colour);
      pen.beginPath();
      values.forEach((value, x) => {
        pen.lineTo(Timeline.LEFT + x, yOf(value));
        pen.lineTo(Timeline.LEFT + x + 1, yOf(value));
      });
    };
    this.drawAxes(pen, width, floor, top, yOf);
    pen.globalAlpha = 0.45;
    for (const values of [highs[0], this.columns(series.low, Math.min, columns)]) {
      outline(values, 'live');
      pen.lineTo(Timeline.LEFT + columns, floor);
      pen.lineTo(Timeline.LEFT, floor);
      pen.fill();
    }
    pen.globalAlpha = 1;
    for (let i = 0; i < highs.length; i++) {
      outline(highs[i], this.curves[i][1]);
      pen.lineWidth = {high: 0.75, reserved: 2.5, moorage: 1.5}[this.curves[i][0]];
      pen.stroke();
    }
    this.drawMarks(pen, width, floor);
    const end = Math.min((this.to + 1) * about.stride - 1, about.events);
    byId('view').textContent = `Events ${count(this.from * about.stride)} to ${count(end)}.`;
  }

  drawAxes(pen, width, floor, top, yOf) {
    pen.textAlign = 'right';
    for (const value of ticks(0, top, 2 ** Math.max(Math.ceil(Math.log2(top / 6)), 0))) {
      pen.fillStyle = colourOf('rule');
      pen.fillRect(Timeline.LEFT, Math.round(yOf(value)), width, 1);
      pen.fillStyle = colourOf('quiet');
      pen.fillText(bytes(value, true), Timeline.LEFT - 6, yOf(value) + 4);
    }
    pen.textAlign = 'center';
    for (const value of ticks(this.start, this.positions[this.to], decimalStep(100 / this.scale))) {
      const x = Timeline.LEFT + (value - this.start) * this.scale;
      pen.fillRect(Math.round(x), floor, 1, 4);
      if (x < width - 36) pen.fillText(this.byClock ? seconds(value) : count(value), x, floor + 17);
    }
  }

  drawMarks(pen, width, floor) {
    const {keys, failures} = this.data;
    const taken = [];
    const mark = (moment, colour, label) => {
      const point = pointOf(this.data, moment);
      if (!(point >= this.from && point <= this.to)) return;
      const x = Math.round(this.xOf(point));
      pen.fillStyle = colourOf(colour);
      pen.fillRect(x, Timeline.TOP - 3, 1, label === undefined ? 10 : floor - Timeline.TOP + 3);
      const centre = Math.min(x, width - 24);
      if (!label || taken.some(other => Math.abs(other - centre) < 44)) return;
      taken.push(centre);
      pen.fillText(label, centre, 11);
    };
    failures.moment.forEach(moment => mark(moment, 'failure'));
    mark(keys.moment[FAILURE], 'failure', 'failure');
    mark(keys.moment[PEAK], 'quiet', 'peak');
    if (this.chosen !== keys.moment[FAILURE]) mark(this.chosen, 'ink', 'chosen');
    if (!this.drag) return;
    pen.globalAlpha = 0.15;
    pen.fillStyle = colourOf('ink');
    pen.fillRect(this.drag[0], Timeline.TOP, this.drag[1] - this.drag[0], floor - Timeline.TOP);
  }
}
