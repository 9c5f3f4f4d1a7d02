import type { Finding } from "../api/types";
import { lookOf, StatusBadge } from "../runs/StatusBadge";
import { pageLink } from "../shell/address";
import { hasOnlyGraphs, type PageProps } from "../shell/page";
import { counted } from "../text/numbers";
import { toneOf } from "../ui/Badge";
import { Problems } from "../ui/Problems";
import { Chain } from "./Chain";
import { evidenceOf, viewOf } from "./evidence";
import { FindingCard } from "./FindingCard";
import { Findings } from "./Findings";
import { AbandonedHeatMap, extentOf, HeatMap } from "./HeatMap";
import "./overview.css";

export function OverviewPage(props: PageProps) {
  const { view, verdict, address } = props;
  const asked = verdict.findings.find((each) => idOf(each) === address.text("finding"));
  const chosen = asked ?? verdict.findings.find((each) => each.severity !== "note");
  const chain = chosen && (evidenceOf(chosen).chain ?? []).length > 1;
  const its = chosen ? viewOf(chosen, view) : view;
  const ours = chosen?.severity === "fault";
  return (
    <div class="stack">
      {!ours && <Status {...props} />}
      {chosen && (
        <FindingCard key={`${its.attempt} ${idOf(chosen)}`} view={its} finding={chosen} attempts={verdict.attempts} />
      )}
      <div class={chain ? "overview" : "stack"}>
        <div class="stack">
          {chosen && evidenceOf(chosen).abandoned && <AbandonedHeatMap key={its.attempt} {...props} view={its} />}
          {verdict.tensors > 0 && <HeatMap {...props} />}
          {verdict.findings.some((each) => each !== chosen) && (
            <Findings
              findings={verdict.findings}
              chosen={chosen}
              restarted={verdict.attempts.length > 1}
              linkOf={(each) => address.with({ finding: idOf(each) })}
            />
          )}
        </div>
        {chain && <Chain view={its} finding={chosen} />}
      </div>
      <Problems problems={verdict.problems} caveats={[...verdict.caveats, ...unchecked(verdict.unchecked)]} />
    </div>
  );
}

/** It stays the same while a running job adds findings. */
const idOf = (finding: Finding) =>
  [finding.kind, finding.rank, finding.step, evidenceOf(finding).watchpoint ?? finding.node].join(":");

function Status({ run, summary, view, verdict }: PageProps) {
  const sofar = verdict.finished ? "" : " so far";
  const look = lookOf(summary);
  const subject = view.attempt === undefined ? "run" : "attempt";
  const titles = {
    warning: summary.first_finding?.abandoned
      ? `The run's history has no fault${sofar}, but an abandoned step has one`
      : `No fault was found${sofar}, but this ${subject} has ${counted(summary.warnings, "warning")}`,
    healthy: `No fault was found${sofar}`,
    incomplete: `No fault was found${sofar}, but some data is missing`,
    fault: `This ${subject} has ${counted(summary.faults, "fault")}`,
  };
  return (
    <section class={`card answer ${toneOf(look)}`} aria-label="Verdict">
      <div class="actions">
        <StatusBadge of={summary} />
        {verdict.tensors > 0 && <span class="muted">{extentOf(verdict)}</span>}
      </div>
      {hasOnlyGraphs(run) ? (
        <>
          <h1>This run has no tensors</h1>
          <p>
            Explore its <a href={pageLink(view, "graph")}>graph</a>, or its{" "}
            <a href={pageLink(view, "passes")}>compiler passes</a>.
          </p>
        </>
      ) : (
        <h1>{verdict.tensors || verdict.finished ? titles[look] : "Waiting for the first step"}</h1>
      )}
      {look === "healthy" && <p class="muted">That speaks only for the steps and tensors that were dumped.</p>}
    </section>
  );
}

const unchecked = (rules: { rule: string; needs: string[] }[]) =>
  rules.map(({ rule, needs }) => `The rule ${rule} was not run: it needs ${needs.join(" and ")}.`);
