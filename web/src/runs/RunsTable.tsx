import type { Finding, Run } from "../api/types";
import { pageLink } from "../shell/address";
import { ABSENT, whole } from "../text/numbers";
import { Badge } from "../ui/Badge";
import { Table } from "../ui/Table";
import { Progress } from "./Progress";

interface Row {
  run: Run;
  fault?: Finding;
}

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function RunsTable({ rows }: { rows: Row[] }) {
  return (
    <Table
      rows={rows}
      columns={[
        { title: "Status", cell: ({ run }) => <Badge kind={run.status} /> },
        {
          title: "Run",
          kind: "wide",
          cell: ({ run, fault }) => (
            <span class="name">
              <a href={pageLink(run.run)}>{run.run}</a>
              <small>
                {run.error ??
                  (fault && run.status === "fault"
                    ? `Rank ${fault.rank}, step ${fault.step}: ${fault.summary}`
                    : run.source)}
              </small>
            </span>
          ),
        },
        { title: "Ranks", kind: "number", cell: ({ run }) => whole(run.ranks.length) },
        { title: "Steps", kind: "number", cell: ({ run }) => whole(run.step_count) },
        { title: "Tensors", kind: "number", cell: ({ run }) => whole(run.tensors) },
        { title: "Progress", cell: ({ run }) => <Progress run={run} /> },
        {
          title: "Updated",
          cell: ({ run }) => (
            <span class="muted">{Date.parse(run.updated) ? WHEN.format(new Date(run.updated)) : ABSENT}</span>
          ),
        },
      ]}
    />
  );
}
