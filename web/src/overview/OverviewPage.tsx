import type { Finding, Verdict } from "../api/types";
import { pageLink } from "../shell/address";
import { hasOnlyGraphs, type PageProps } from "../shell/page";
import { counted, spans } from "../text/numbers";
import { Badge, toneOf } from "../ui/Badge";
import { Problems } from "../ui/Problems";
import { Chain } from "./Chain";
import { evidenceOf } from "./evidence";
import { FindingCard } from "./FindingCard";
import { Findings } from "./Findings";
import { HeatMap } from "./HeatMap";
import "./overview.css";

export function OverviewPage(props: PageProps) {
  const { run, verdict, address } = props;
  const asked = verdict.findings.find((each) => idOf(each) === address.text("finding"));
  const chosen = asked ?? verdict.findings.find((each) => each.severity !== "note");
  const chain = chosen && (evidenceOf(chosen).chain ?? []).length > 1;
  const ours = chosen?.severity === "fault";
  return (
    <div class="stack">
      {!ours && <Status {...props} />}
      {chosen && <FindingCard key={idOf(chosen)} run={run.run} finding={chosen} />}
      <div class={chain ? "overview" : "stack"}>
        <div class="stack">
          {verdict.tensors > 0 && <HeatMap {...props} extent={extentOf(verdict)} />}
          {verdict.findings.some((each) => each !== chosen) && (
            <Findings
              findings={verdict.findings}
              chosen={chosen}
              linkOf={(each) => address.with({ finding: idOf(each) })}
            />
          )}
        </div>
        {chain && <Chain run={run.run} finding={chosen} />}
      </div>
      <Problems problems={verdict.problems} caveats={verdict.caveats} />
    </div>
  );
}

/** It stays the same while a running job adds findings. */
const idOf = (finding: Finding) =>
  [finding.kind, finding.rank, finding.step, evidenceOf(finding).watchpoint ?? finding.node].join(":");

const extentOf = ({ tensors, ranks, steps }: Verdict) =>
  `${counted(tensors, "tensor")}; ${spans("rank", ranks)}; ${spans("step", steps)}`;

function Status({ run, verdict }: PageProps) {
  const faults = verdict.findings.filter((each) => each.severity === "fault").length;
  const sofar = verdict.finished ? "" : " so far";
  const titles = {
    healthy: `No fault was found${sofar}`,
    incomplete: `No fault was found${sofar}, but some data is missing`,
    fault: `This run has ${counted(faults, "fault")}`,
  };
  return (
    <section class={`card answer ${toneOf(verdict.status)}`} aria-label="Verdict">
      <div class="actions">
        <Badge kind={verdict.status} />
        {verdict.tensors > 0 && <span class="muted">{extentOf(verdict)}</span>}
      </div>
      {hasOnlyGraphs(run) ? (
        <>
          <h1>This run has no tensors</h1>
          <p>
            Explore its <a href={pageLink(run.run, "graph")}>graph</a>, or its{" "}
            <a href={pageLink(run.run, "passes")}>compiler passes</a>.
          </p>
        </>
      ) : (
        <h1>{verdict.tensors || verdict.finished ? titles[verdict.status] : "Waiting for the first step"}</h1>
      )}
      {verdict.status === "healthy" && (
        <p class="muted">That speaks only for the steps and tensors that were dumped.</p>
      )}
    </section>
  );
}
