import { colour } from "./colours";

export interface Cell {
  row: number;
  column: number;
}

export interface Look {
  fill: string;
  /** Drawn last and at least three pixels wide, so that its neighbours cannot hide it. */
  salient?: boolean;
  /** A diamond. */
  mark?: boolean;
  /** Drawn where there is room. */
  text?: string;
  ink?: string;
}

export interface Cells {
  rows: number;
  columns: number;
  rowLabel: (row: number) => string;
  columnLabel: (column: number) => string;
  /** Called for each painting, which may be in a new theme. */
  looks: () => (cell: Cell) => Look;
}

export interface Geometry {
  left: number;
  cellWidth: number;
  cellHeight: number;
  width: number;
  height: number;
}

export const TOP = 8;
const [BOTTOM, RIGHT, LETTER] = [22, 10, 6.6];

export function geometryOf(cells: Cells, width: number, largest: [number, number], height: number): Geometry {
  const sampled = [cells.rows - 1, cells.rows >> 1, ...Array(Math.min(64, cells.rows)).keys()];
  const left = 14 + LETTER * Math.max(...sampled.map((row) => cells.rowLabel(row).length));
  const cellWidth = Math.min(largest[0], (width - left - RIGHT) / cells.columns);
  const cellHeight = Math.min(largest[1], height / cells.rows);
  return { left, cellWidth, cellHeight, width, height: Math.ceil(TOP + cellHeight * cells.rows + BOTTOM) };
}

export function paintGrid(canvas: HTMLCanvasElement, cells: Cells, geometry: Geometry): void {
  const { left, cellWidth, cellHeight, width, height } = geometry;
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const ratio = devicePixelRatio;
  [canvas.width, canvas.height] = [width * ratio, height * ratio];
  pen.scale(ratio, ratio);
  pen.font = `11px ${colour("sans")}`;
  [pen.textAlign, pen.textBaseline] = ["center", "middle"];

  const smaller = Math.min(cellWidth, cellHeight);
  const gap = smaller > 18 ? 2 : smaller > 7 ? 1 : 0;
  const snapped = (at: number) => Math.round(at * ratio) / ratio;
  const xOf = (column: number) => snapped(left + column * cellWidth);
  const yOf = (row: number) => snapped(TOP + row * cellHeight);
  const fill = ({ row, column }: Cell, look: Look) => {
    const [x, y, least] = [xOf(column), yOf(row), look.salient ? 3 : 0];
    const [across, down] = [Math.max(least, xOf(column + 1) - x - gap), Math.max(least, yOf(row + 1) - y - gap)];
    pen.fillStyle = look.fill;
    pen.fillRect(x, y, across, down);
    if (look.text && down > 13 && across > look.text.length * LETTER + (look.mark ? 40 : 4)) {
      pen.fillStyle = look.ink ?? ink;
      pen.fillText(look.text, x + across / 2, y + down / 2 + 1);
      return [x + 13, y + down / 2] as const;
    }
    return [x + across / 2, y + down / 2] as const;
  };

  const [lookOf, ink] = [cells.looks(), colour("ink")];
  const late: [Cell, Look][] = [];
  for (let row = 0; row < cells.rows; row++) {
    for (let column = 0; column < cells.columns; column++) {
      const look = lookOf({ row, column });
      if (look.salient || look.mark) late.push([{ row, column }, look]);
      else fill({ row, column }, look);
    }
  }
  const marks = late.map(([cell, look]) => [look.mark, ...fill(cell, look)] as const).filter(([mark]) => mark);
  [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [ink, colour("surface"), 1.5];
  for (const [, x, y] of marks) {
    const diamond = new Path2D(`M${x} ${y - 7}l7 7-7 7-7-7z`);
    pen.fill(diamond);
    pen.stroke(diamond);
  }

  pen.fillStyle = colour("muted");
  const room = cells.columnLabel(cells.columns - 1).length * LETTER + 18;
  for (let column = 0; column < cells.columns; column += stride(room / cellWidth)) {
    pen.fillText(cells.columnLabel(column), left + (column + 0.5) * cellWidth - gap / 2, height - BOTTOM / 2);
  }
  pen.textAlign = "right";
  for (let row = 0; row < cells.rows; row += stride(16 / cellHeight)) {
    pen.fillText(cells.rowLabel(row), left - 8, TOP + (row + 0.5) * cellHeight);
  }
}

/** The least of 1, 2, 5, 10 and so on that is as large. */
function stride(least: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return power * ([1, 2, 5].find((each) => each * power >= least) ?? 10);
}
