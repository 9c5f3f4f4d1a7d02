import { useState } from "preact/hooks";
import type { Comparison } from "../api/types";
import { tensorLink, type View } from "../shell/address";
import { counted, whole } from "../text/numbers";
import { slotOf } from "../text/tensors";
import { Card } from "../ui/Card";
import { Name } from "../ui/Name";
import { Pager, pageOf } from "../ui/Pager";
import { Table } from "../ui/Table";

export function Unmatched({ found: { unmatched }, views }: { found: Comparison; views: View[] }) {
  const [offset, setOffset] = useState(0);
  const page = pageOf(unmatched.items, offset);
  // A row names only its run, which doesn't tell two attempts of one run apart.
  const named = (row: (typeof unmatched.items)[number]) => {
    const [view, twin] = views.filter((each) => each.run === row.run);
    return <Name name={row.node} href={view && !twin ? tensorLink(view, row) : undefined} />;
  };
  return (
    <Card title={`${counted(unmatched.total ?? 0, "tensor")} in only one run`}>
      <Table
        rows={page.items}
        columns={[
          { title: "Run", cell: (each) => each.run },
          { title: "Node", kind: "wide", cell: named },
          { title: "Tensor", cell: slotOf },
          { title: "First step", kind: "number", cell: (each) => each.step },
          { title: "Times", kind: "number", cell: (each) => whole(each.count) },
        ]}
      />
      <Pager page={page} go={setOffset} />
    </Card>
  );
}
