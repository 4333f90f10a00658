// Quantities as people read them.

export function fixed(value, decimals = 0) {
  return value.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/** With three significant digits, or all that come before the point. */
export function figure(value) {
  return fixed(value, value >= 99.95 || value === 0 ? 0 : value >= 9.995 ? 1 : 2);
}

export function percent(share, decimals = 0) {
  return `${fixed(100 * share, decimals)}%`;
}

export function signed(value, spell) {
  return `${value < 0 ? "−" : "+"}${spell(Math.abs(value))}`;
}

export function duration(microseconds) {
  if (microseconds >= 1e6) return `${figure(microseconds / 1e6)} s`;
  return microseconds >= 1e3 ? `${figure(microseconds / 1e3)} ms` : `${figure(microseconds)} µs`;
}

function scaled(value, step, units) {
  const power = Math.min(Math.max(Math.floor(Math.log(value) / Math.log(step)), 0), units.length - 1);
  return [value / step ** power, units[power]];
}

export function bytes(count) {
  const [value, unit] = scaled(count, 1024, ["B", "KiB", "MiB", "GiB"]);
  return `${unit === "B" ? value : figure(value)} ${unit}`;
}

/** Such as `4.09 GFLOP`. */
export function metric(count, unit, spell = figure) {
  const [value, prefix] = scaled(count, 1000, ["", "k", "M", "G", "T", "P"]);
  return `${spell(value)} ${prefix}${unit}`;
}

export function counted(count, noun) {
  return `${fixed(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function shape(extents) {
  return extents === null ? "" : extents.join("×") || "scalar";
}

export function operands(list) {
  return list.map((operand) => `${shape(operand.shape)}\u00a0${operand.dtype}`.trim()).join(", ");
}

export function sentence(text) {
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}
