import { useState } from "preact/hooks";
import type { Finding } from "../api/types";
import { counted } from "../text/numbers";
import { Badge } from "../ui/Badge";
import { Card } from "../ui/Card";
import { Breakable } from "../ui/Name";
import { Pager, pageOf } from "../ui/Pager";
import { type Column, Table } from "../ui/Table";
import { evidenceOf } from "./evidence";

const ATTEMPT: Column<Finding> = { title: "Attempt", kind: "number", cell: (each) => evidenceOf(each).attempt };

interface Props {
  findings: Finding[];
  chosen?: Finding;
  /** Whether the run has several attempts. */
  restarted: boolean;
  linkOf: (finding: Finding) => string;
}

export function Findings({ findings, chosen, restarted, linkOf }: Props) {
  const [offset, setOffset] = useState(0);
  const page = pageOf(findings, offset);
  return (
    <Card title={counted(findings.length, "finding")}>
      <Table
        rows={page.items}
        marked={(each) => each === chosen}
        columns={[
          { title: "Severity", cell: (each) => <Badge kind={each.severity} /> },
          ...(restarted ? [ATTEMPT] : []),
          { title: "Rank", kind: "number", cell: (each) => each.rank },
          { title: "Step", kind: "number", cell: (each) => each.step },
          {
            title: "Finding",
            kind: "wide",
            cell: (each) => (
              <span class="name">
                <a href={linkOf(each)} onClick={() => scrollTo(0, 0)}>
                  {each.summary}
                </a>
                <small>
                  <Breakable text={each.node} />
                </small>
              </span>
            ),
          },
        ]}
      />
      <Pager page={page} go={setOffset} />
    </Card>
  );
}
