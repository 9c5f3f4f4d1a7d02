import type { ComponentChildren } from "preact";

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /** "number" is set flush right, and "wide" takes the room that is left. */
  kind?: "number" | "wide";
  sort?: { href: string; order?: "ascending" | "descending" };
}

interface Props<T> {
  columns: (Column<T> | false)[];
  rows: readonly T[];
  marked?: (row: T) => boolean;
}

export function Table<T>({ columns, rows, marked }: Props<T>) {
  const shown = columns.filter((each) => each !== false);
  return (
    <div class="scroller">
      <table>
        <thead>
          <tr>
            {shown.map(({ title, kind, sort }) => (
              <th key={title} scope="col" class={kind} aria-sort={sort?.order}>
                {sort ? <a href={sort.href}>{title}</a> : title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, at) => (
            <tr key={at} class={marked?.(row) ? "marked" : undefined}>
              {shown.map(({ title, kind, cell }) => (
                <td key={title} class={kind}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
