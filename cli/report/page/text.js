// Words and elements. Text from a trace reaches the document only as text nodes.

const byId = id => document.getElementById(id);
const COUNTS = new Intl.NumberFormat('en-US');
const count = n => COUNTS.format(n);
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

function bytes(n, trim = false) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];
  let unit = 0;
  for (; n >= 1024 && unit < units.length - 1; unit++) n /= 1024;
  const digits = n.toFixed(unit === 0 ? 0 : 2);
  return `${trim ? Number(digits) : digits}\u00a0${units[unit]}`;
}

// Never rounds a part to all or nothing.
function percent(part, whole) {
  const share = 100 * part / (whole || 1);
  if (share > 0 && share < 1) return '<1%';
  return share > 99 && share < 100 ? '>99%' : `${Math.round(share)}%`;
}

function seconds(microseconds) { return `${Number((microseconds / 1e6).toFixed(6))}\u00a0s`; }

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const strong = text => element('strong', '', text);
const code = text => element('code', '', text);

function swatch(colour) {
  const made = element('span', 'swatch');
  made.style.background = `var(--${colour})`;
  return made;
}

function colourOf(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function showTip(event, lines) {
  const tip = byId('tip');
  tip.hidden = lines.length === 0;
  tip.textContent = lines.join('\n');
  const left = event.clientX + 14;
  const fits = left + tip.offsetWidth < innerWidth - 20;
  tip.style.left = `${fits ? left : Math.max(left - 28 - tip.offsetWidth, 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
}

// Clears a canvas, and returns a context that draws in the page's pixels.
function surfaceOf(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext('2d');
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = '12px system-ui, sans-serif';
  return {pen, width, height};
}
