/** A slice's elements as rows and columns. */
import type { Value } from "../api/types";

const [MAX_ROWS, MAX_COLUMNS, WRAP] = [64, 128, 32];

export interface Sheet {
  rows: number;
  columns: number;
  values: Value[];
  /** In the whole tensor, of the element with this number. */
  position: (flat: number) => number[];
  /** The number of the element at this position, if the slice has it. */
  numberAt: (position: number[]) => number | undefined;
  rowLabel: (row: number) => string;
  columnLabel: (column: number) => string;
}

/** A plane of the last two dimensions, small enough to draw, that holds the position. */
export function sliceAround(shape: number[], position: number[] = []): string {
  const long = shape.flatMap((size, axis) => (size > 1 ? axis : [])).slice(-2);
  const items = shape.map((size, axis) => {
    if (!size) return ":";
    if (!long.includes(axis)) return position[axis] ?? 0;
    const most = long.length < 2 ? MAX_ROWS * WRAP : axis === long[0] ? MAX_ROWS : MAX_COLUMNS;
    const start = Math.floor((position[axis] ?? 0) / most) * most;
    return size <= most ? ":" : `${start}:${Math.min(size, start + most)}`;
  });
  return `[${items.join(", ")}]`;
}

/** `slice` is as the server spells it. The last dimension runs across, and a long vector wraps. */
export function sheetOf(slice: string, shape: number[], values: Value[]): Sheet {
  const sizes = [...shape];
  const items = slice.slice(1, -1).split(", ").filter(Boolean);
  const axes = items.map((item) => {
    const [start, , stride] = item.split(":");
    const kept = item.includes(":");
    return { start: Number(start), stride: Number(stride ?? 1), kept, size: kept ? (sizes.shift() ?? 1) : 1 };
  });
  const position = (flat: number) =>
    axes.map(({ start, stride, size }, axis) => {
      const inner = axes.slice(axis + 1).reduce((product, each) => product * each.size, 1);
      return start + stride * (Math.floor(flat / inner) % size);
    });
  const numberAt = (wanted: number[]) => {
    const flat = axes.reduce(
      (sum, { start, stride, size }, axis) => sum * size + ((wanted[axis] ?? 0) - start) / stride,
      0,
    );
    return flat in values && position(flat).join() === wanted.join() ? flat : undefined;
  };
  const keptAt = (flat: number) => position(flat).filter((_, axis) => axes[axis]?.kept);
  const wraps = shape.length === 1 && values.length > WRAP;
  const columns = wraps ? WRAP : (shape.at(-1) ?? 1);
  return {
    rows: Math.ceil(values.length / columns),
    columns,
    values,
    position,
    numberAt,
    rowLabel: (row) =>
      keptAt(row * columns)
        .slice(0, wraps ? 1 : -1)
        .join(","),
    columnLabel: (column) =>
      wraps
        ? `+${(keptAt(column)[0] ?? 0) - (keptAt(0)[0] ?? 0)}`.replace("+-", "-")
        : String(keptAt(column).at(-1) ?? ""),
  };
}
