import { useWhole } from "../api/answers";
import { pageLink } from "../shell/address";
import type { PageProps } from "../shell/page";
import { whole } from "../text/numbers";
import { capital, split } from "../text/words";
import { Card } from "../ui/Card";
import { Empty, Loaded } from "../ui/States";
import { Table } from "../ui/Table";

export function Trace({ view, address, text, stage: chosen }: PageProps & { text: string; stage?: string }) {
  const rank = address.whole("rank");
  const answer = useWhole("runs/{run}/passes/trace", { ...view, rank, text, stage: chosen }, (page) => page);
  return (
    <Card title="Where they come and go">
      <Loaded from={answer}>
        {({ items }) =>
          items.length ? (
            <Table
              rows={items}
              columns={[
                {
                  title: "Stage",
                  cell: ({ stage }) => <a href={address.with({ stage, against: null })}>{stage}</a>,
                },
                { title: "Graph", cell: (each) => each.graph },
                { title: "Event", cell: (each) => capital(each.event) },
                { title: "Before", kind: "number", cell: (each) => whole(each.before) },
                { title: "After", kind: "number", cell: (each) => whole(each.after) },
                {
                  title: "Operators",
                  kind: "wide",
                  cell: ({ stage, operators, before, after }) => (
                    <span class="matches">
                      {operators.map((node) => (
                        <a
                          key={node}
                          title={node}
                          href={after ? pageLink(view, "graph", { stage, rank, node }) : undefined}
                        >
                          {split(node)[1]}
                        </a>
                      ))}
                      {(after || before || 0) > operators.length && (
                        <span class="muted">and {whole((after || before || 0) - operators.length)} more</span>
                      )}
                    </span>
                  ),
                },
              ]}
            />
          ) : (
            <Empty title="No stage has such an operator" />
          )
        }
      </Loaded>
    </Card>
  );
}
