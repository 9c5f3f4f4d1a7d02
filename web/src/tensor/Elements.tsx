import { useEffect, useMemo, useRef } from "preact/hooks";
import type { Value } from "../api/types";
import { colour, ramp, rampPaint } from "../charts/colours";
import { Grid } from "../charts/Grid";
import type { Cell, Cells } from "../charts/paintGrid";
import { element, figure, isQuotedInteger } from "../text/numbers";
import { Facts } from "../ui/Facts";
import { Legend } from "../ui/Legend";
import { Empty } from "../ui/States";
import { type Sheet, sheetOf } from "./sheet";

const [ROWS, COLUMNS] = [10, 8];

const numberOf = (value?: Value) => (Array.isArray(value) ? Math.hypot(...value.map(Number)) : Number(value));

interface Props {
  slice: string;
  shape: number[];
  values: Value[];
  /** In the whole tensor, of the picked element. By default the slice's first NaN or Inf is. */
  position?: number[];
  pick: (position: number[]) => void;
  /** Whether the page scrolls to the picked element when this first appears. */
  reveal: boolean;
}

/** A heat map, and a table of the part of it that is picked. */
export function Elements({ slice, shape, values, position, pick, reveal }: Props) {
  const sheet = useMemo(() => sheetOf(slice, shape, values), [slice, shape, values]);
  const { cells, most, firstNonFinite } = useMemo(() => painted(sheet), [sheet]);
  const bounds = useMemo(() => boundsOf(values), [values]);
  const table = useRef<HTMLTableElement>(null);
  const revealed = useRef(reveal);
  useEffect(() => {
    if (revealed.current) table.current?.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }, []);
  if (!values.length) return <Empty title="This slice has no elements" />;

  const flatOf = ({ row, column }: Cell) => row * sheet.columns + column;
  const readout = (flat: number) =>
    flat in values ? `[${sheet.position(flat).join(", ")}] = ${element(values[flat], 9)}` : "";
  const choose = (flat: number) => flat in values && pick(sheet.position(flat));
  const picked = (position && sheet.numberAt(position)) ?? firstNonFinite;
  const first = Math.max(0, picked);
  const centre = { row: Math.floor(first / sheet.columns), column: first % sheet.columns };
  const [rows, columns] = [around(centre.row, ROWS, sheet.rows), around(centre.column, COLUMNS, sheet.columns)];
  const corner = (at: number) => ({ row: rows.at(at) ?? 0, column: columns.at(at) ?? 0 });
  const finite = firstNonFinite < 0 ? "" : "finite ";
  const partial = rows.length < sheet.rows || columns.length < sheet.columns;
  return (
    <div class="elements">
      <div class="stack">
        <Grid
          label="Heat map of the values"
          cells={cells}
          largest={[56, 30]}
          maxHeight={320}
          hint={partial ? "Click to move the table." : ""}
          describe={(cell) => readout(flatOf(cell))}
          pick={(cell) => choose(flatOf(cell))}
          start={centre}
          outlined={partial ? [corner(0), corner(-1)] : undefined}
        />
        <Legend
          keys={[
            most > 0 && {
              label: `${figure(-most)} to ${figure(most)}`,
              paint: rampPaint("negative", "zero", "positive"),
              shape: "ramp",
            },
            firstNonFinite >= 0 && { label: "NaN or Inf", paint: "var(--ink)" },
          ]}
        />
        <Facts
          facts={[
            ["Picked", readout(picked)],
            [`Lowest ${finite}in the slice`, bounds && element(bounds[0], 9)],
            [`Highest ${finite}in the slice`, bounds && element(bounds[1], 9)],
          ]}
        />
      </div>
      <div class="scroller">
        <table ref={table} aria-label="Values">
          <thead>
            <tr>
              <td />
              {columns.map((column) => (
                <th key={column} scope="col" class="number">
                  {sheet.columnLabel(column)}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr key={row}>
                <th scope="row" class="number">
                  {sheet.rowLabel(row)}
                </th>
                {columns.map((column) => {
                  const flat = flatOf({ row, column });
                  const kind = Number.isFinite(numberOf(values[flat])) ? "number" : "number bad";
                  return (
                    <td key={column} class={kind} aria-current={flat === picked || undefined}>
                      {flat in values && (
                        <button type="button" tabIndex={-1} onClick={() => choose(flat)}>
                          {element(values[flat])}
                        </button>
                      )}
                    </td>
                  );
                })}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </div>
  );
}

function around(centre: number, count: number, size: number): number[] {
  const start = Math.max(0, Math.min(size - count, centre - (count >> 1)));
  return Array.from({ length: Math.min(count, size) }, (_, at) => start + at);
}

/** The lowest and the highest finite value, if there are several real ones. */
function boundsOf(values: Value[]): [Value, Value] | undefined {
  const finite = values.filter((value) => !Array.isArray(value) && Number.isFinite(numberOf(value)));
  if (finite.length < 2) return undefined;
  const exact = (value: Value) => (isQuotedInteger(value) ? BigInt(value) : numberOf(value));
  return [
    finite.reduce((low, value) => (exact(value) < exact(low) ? value : low)),
    finite.reduce((high, value) => (exact(value) > exact(high) ? value : high)),
  ];
}

function painted(sheet: Sheet) {
  const numbers = sheet.values.map(numberOf);
  const most = numbers.reduce((size, each) => (Number.isFinite(each) ? Math.max(size, Math.abs(each)) : size), 0);
  const cells: Cells = {
    ...sheet,
    looks: () => {
      const [shade, ink, surface] = [ramp("negative", "zero", "positive"), colour("ink"), colour("surface")];
      return ({ row, column }) => {
        const value = numbers[row * sheet.columns + column];
        if (value === undefined) return { fill: surface };
        if (!Number.isFinite(value)) return { fill: ink, ink: surface, salient: true, text: figure(value) };
        return { fill: shade(0.5 + value / (most || 1) / 2) };
      };
    },
  };
  return { cells, most, firstNonFinite: numbers.findIndex((each) => !Number.isFinite(each)) };
}
