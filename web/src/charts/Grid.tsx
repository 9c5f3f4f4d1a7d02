import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useTheme } from "../shell/theme";
import { type Cell, type Cells, geometryOf, paintGrid, TOP } from "./paintGrid";
import { useWidth } from "./width";
import "./charts.css";

interface Props {
  label: string;
  /** It is painted again whenever this is a new object. */
  cells: Cells;
  /** A cell's greatest width and height. */
  largest: [number, number];
  maxHeight: number;
  hint: string;
  describe: (cell: Cell) => string;
  pick: (cell: Cell) => void;
  /** Given the corners of a dragged rectangle. */
  zoom?: (first: Cell, last: Cell) => void;
  start?: Cell;
  outlined?: [Cell, Cell];
}

const MOVES: Record<string, [number, number]> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

/** A heat map on a canvas, for the pointer and the arrow keys. */
export function Grid({ label, cells, largest, maxHeight, hint, describe, pick, zoom, start, outlined }: Props) {
  const [box, width] = useWidth();
  const canvas = useRef<HTMLCanvasElement>(null);
  const theme = useTheme();
  const [pointed, setPointed] = useState<Cell>();
  const [anchor, setAnchor] = useState<Cell>();
  const [widest, tallest] = largest;
  const geometry = useMemo(
    () => geometryOf(cells, width, [widest, tallest], maxHeight),
    [cells, width, widest, tallest, maxHeight],
  );
  useLayoutEffect(() => {
    if (canvas.current && geometry.cellWidth > 0 && theme) paintGrid(canvas.current, cells, geometry);
  }, [cells, geometry, theme]);

  const within = ({ row, column }: Cell) => ({
    row: Math.max(0, Math.min(cells.rows - 1, Math.floor(row))),
    column: Math.max(0, Math.min(cells.columns - 1, Math.floor(column))),
  });
  const under = ({ offsetX, offsetY }: PointerEvent) =>
    within({ row: (offsetY - TOP) / geometry.cellHeight, column: (offsetX - geometry.left) / geometry.cellWidth });
  const cursor = pointed && within(pointed);
  const released = (event: PointerEvent) => {
    if (!anchor) return;
    const [first, last] = corners(anchor, under(event));
    setAnchor(undefined);
    if (zoom && (first.row < last.row || first.column < last.column)) zoom(first, last);
    else pick(under(event));
  };
  const pressed = (event: KeyboardEvent) => {
    const [move, far] = [MOVES[event.key], event.shiftKey ? 10 : 1];
    const from = cursor ?? start ?? { row: 0, column: 0 };
    if (move) setPointed(within({ row: from.row + move[0] * far, column: from.column + move[1] * far }));
    else if (event.key === "Enter") pick(from);
    else return;
    event.preventDefault();
  };
  const outline = ([first, last]: [Cell, Cell], kind: string) => (
    <span
      class={kind}
      style={{
        left: `${geometry.left + first.column * geometry.cellWidth - 1}px`,
        top: `${TOP + first.row * geometry.cellHeight - 1}px`,
        width: `${(last.column - first.column + 1) * geometry.cellWidth + 1}px`,
        height: `${(last.row - first.row + 1) * geometry.cellHeight + 1}px`,
      }}
    />
  );

  return (
    <div class="grid" ref={box}>
      <canvas
        ref={canvas}
        tabIndex={0}
        aria-label={label}
        style={{ width: `${width}px`, height: `${geometry.height}px` }}
        onPointerDown={(event) => {
          if (event.button) return;
          event.currentTarget.setPointerCapture(event.pointerId);
          setAnchor(under(event));
        }}
        onPointerMove={(event) => setPointed(under(event))}
        onPointerUp={released}
        onPointerLeave={() => setPointed(undefined)}
        onFocus={() => setPointed(cursor ?? start ?? { row: 0, column: 0 })}
        onBlur={() => setPointed(undefined)}
        onKeyDown={pressed}
      />
      {outlined && outline(outlined, "outline kept")}
      {cursor && outline(corners(zoom && anchor ? anchor : cursor, cursor), "outline")}
      <p class={cursor ? "readout" : "readout muted"} aria-live="polite">
        {cursor ? describe(cursor) : hint}
      </p>
    </div>
  );
}

function corners(one: Cell, other: Cell): [Cell, Cell] {
  const by = (choose: typeof Math.min) => ({
    row: choose(one.row, other.row),
    column: choose(one.column, other.column),
  });
  return [by(Math.min), by(Math.max)];
}
