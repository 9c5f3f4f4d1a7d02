import type { Run } from "../api/types";
import { type Address, pageLink } from "../shell/address";
import { whole } from "../text/numbers";
import { ago, useAge } from "../text/times";
import { Table } from "../ui/Table";
import { orderOf, type Sort } from "./listing";
import { MAX_OVERLAID } from "./Overlay";
import { lastSeenOf, Progress } from "./Progress";
import { StatusBadge } from "./StatusBadge";
import { Tags } from "./Tags";

export function RunsTable({ rows, overlaid, address }: { rows: Run[]; overlaid: string[]; address: Address }) {
  const { sort, order } = orderOf(address);
  const sortOf = (name: Sort) => ({
    href: address.with({ sort: name, reverse: name === sort && !address.flag("reverse"), offset: null }),
    order: name === sort ? order : undefined,
  });
  // The tags that tell these runs apart come first.
  const variety = (key: string) =>
    new Set(rows.flatMap(({ tags }) => (Object.hasOwn(tags, key) ? tags[key] : []))).size;
  const toggle = (name: string) => {
    const names = overlaid.includes(name) ? overlaid.filter((other) => other !== name) : [...overlaid, name];
    address.set({ overlay: names.join("/") || null });
  };
  return (
    <Table
      rows={rows}
      columns={[
        {
          title: "Plot",
          cell: ({ run }) => (
            <input
              type="checkbox"
              aria-label={`Plot the curves of ${run}`}
              checked={overlaid.includes(run)}
              disabled={overlaid.length >= MAX_OVERLAID && !overlaid.includes(run)}
              onChange={() => toggle(run)}
            />
          ),
        },
        { title: "Status", sort: sortOf("status"), cell: (run) => <StatusBadge of={run} /> },
        {
          title: "Run",
          kind: "wide",
          sort: sortOf("run"),
          cell: (run) => (
            <div class="name">
              <a href={pageLink({ run: run.run })}>{run.run}</a>
              <small>{run.error ?? headlineOf(run) ?? run.source}</small>
              <Tags tags={Object.entries(run.tags).sort(([one], [other]) => variety(other) - variety(one))} most={4} />
            </div>
          ),
        },
        { title: "Warnings", kind: "number", sort: sortOf("warnings"), cell: (run) => whole(run.warnings) },
        { title: "Ranks", kind: "number", sort: sortOf("ranks"), cell: (run) => whole(run.ranks.length) },
        { title: "Steps", kind: "number", sort: sortOf("steps"), cell: (run) => whole(run.step_count) },
        { title: "Progress", cell: (run) => <Progress run={run} /> },
        { title: "Last seen", sort: sortOf("seen"), cell: (run) => <LastSeen time={lastSeenOf(run)} /> },
      ]}
    />
  );
}

function LastSeen({ time }: { time: string }) {
  return (
    <time class="muted" dateTime={time} title={new Date(time).toLocaleString()}>
      {ago(useAge(time))}
    </time>
  );
}

function headlineOf({ first_finding: first }: Run): string | undefined {
  if (first && first.severity !== "note") {
    return `Rank ${first.rank}, step ${first.step}: ${first.summary}`;
  }
}
