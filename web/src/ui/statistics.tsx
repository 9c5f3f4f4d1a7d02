import { figure, whole } from "../text/numbers";
import { type Described, nonFiniteOf, STATISTICS, type Statistic, typeOf } from "../text/tensors";
import type { Column } from "./Table";

/** A tensor's type, the chosen statistics, and its counts. `sortOf` makes the headings sort. */
export function statisticColumns(
  names: Statistic[],
  sortOf?: (name: string) => Column<Described>["sort"],
): Column<Described>[] {
  return [
    { title: "Type", cell: (row) => <code>{typeOf(row)}</code> },
    ...names.map(
      (name): Column<Described> => ({
        title: STATISTICS[name],
        kind: "number",
        cell: (row) => figure(row[name]),
        sort: sortOf?.(name),
      }),
    ),
    { title: "Zeros", kind: "number", cell: (row) => whole(row.zero_count), sort: sortOf?.("zero_count") },
    {
      title: "Non-finite",
      cell: (row) => <span class="bad">{nonFiniteOf(row)}</span>,
      sort: sortOf?.("non_finite_count"),
    },
  ];
}
