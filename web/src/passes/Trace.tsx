import { useWhole } from "../api/answers";
import type { PageProps } from "../shell/page";
import { whole } from "../text/numbers";
import { capital } from "../text/words";
import { Card } from "../ui/Card";
import { Empty, Loaded } from "../ui/States";
import { Table } from "../ui/Table";

export function Trace({ view, address, text }: PageProps & { text: string }) {
  const answer = useWhole("runs/{run}/passes/trace", { ...view, rank: address.whole("rank"), text }, (page) => page);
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
                  kind: "wide",
                  cell: ({ stage }) => <a href={address.with({ stage, against: null })}>{stage}</a>,
                },
                { title: "Graph", cell: (each) => each.graph },
                { title: "Event", cell: (each) => capital(each.event) },
                { title: "Before", kind: "number", cell: (each) => whole(each.before) },
                { title: "After", kind: "number", cell: (each) => whole(each.after) },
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
