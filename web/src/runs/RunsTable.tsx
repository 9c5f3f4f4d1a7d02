import type { Run } from "../api/types";
import { pageLink } from "../shell/address";
import { ABSENT, whole } from "../text/numbers";
import { Table } from "../ui/Table";
import { Progress } from "./Progress";
import { StatusBadge } from "./StatusBadge";

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function RunsTable({ rows }: { rows: Run[] }) {
  return (
    <Table
      rows={rows}
      columns={[
        { title: "Status", cell: (run) => <StatusBadge of={run} /> },
        {
          title: "Run",
          kind: "wide",
          cell: (run) => (
            <span class="name">
              <a href={pageLink({ run: run.run })}>{run.run}</a>
              <small>{run.error ?? headlineOf(run) ?? run.source}</small>
            </span>
          ),
        },
        { title: "Ranks", kind: "number", cell: (run) => whole(run.ranks.length) },
        { title: "Steps", kind: "number", cell: (run) => whole(run.step_count) },
        { title: "Tensors", kind: "number", cell: (run) => whole(run.tensors) },
        { title: "Progress", cell: (run) => <Progress run={run} /> },
        {
          title: "Updated",
          cell: (run) => (
            <span class="muted">{Date.parse(run.updated) ? WHEN.format(new Date(run.updated)) : ABSENT}</span>
          ),
        },
      ]}
    />
  );
}

function headlineOf({ first_finding: first }: Run): string | undefined {
  if (first && first.severity !== "note") {
    return `Rank ${first.rank}, step ${first.step}: ${first.summary}`;
  }
}
