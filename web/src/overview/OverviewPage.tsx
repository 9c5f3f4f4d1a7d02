import type { Finding, Verdict } from "../api/types";
import { lookOf, StatusBadge } from "../runs/StatusBadge";
import { Tags } from "../runs/Tags";
import { pageLink } from "../shell/address";
import { hasOnlyGraphs, type PageProps } from "../shell/page";
import { counted } from "../text/numbers";
import { toneOf } from "../ui/Badge";
import { Card } from "../ui/Card";
import { Problems } from "../ui/Problems";
import { Chain } from "./Chain";
import { evidenceOf, isStall, viewOf } from "./evidence";
import { FindingCard } from "./FindingCard";
import { Findings } from "./Findings";
import { AbandonedHeatMap, extentOf, HeatMap } from "./HeatMap";
import { LayerMap } from "./LayerMap";
import { RankPlaces } from "./RankPlaces";
import { RankTimes } from "./RankTimes";
import { RunCurves } from "./RunCurves";
import "./overview.css";

const UNZOOMED = { first_step: null, last_step: null, rank: null, measure: null };

export function OverviewPage(props: PageProps) {
  const { view, verdict, address } = props;
  const asked = verdict.findings.find((each) => idOf(each) === address.text("finding"));
  const chosen = asked ?? verdict.findings.find((each) => each.severity !== "note");
  const chain = chosen && (evidenceOf(chosen).chain ?? []).length > 1;
  const its = chosen ? viewOf(chosen, view) : view;
  const ours = chosen?.severity === "fault";
  return (
    <div class="stack">
      {!ours && <Status {...props} brief={Boolean(chosen)} />}
      {chosen && (
        <FindingCard key={`${its.attempt} ${idOf(chosen)}`} view={its} finding={chosen} attempts={verdict.attempts} />
      )}
      {chosen && isStall(chosen) && <RankPlaces view={its} finding={chosen} />}
      {!ours && !(chosen && isStall(chosen)) && isCutOff(props) && <RankPlaces view={view} />}
      {chosen?.kind === "straggler" && <RankTimes view={its} finding={chosen} />}
      {verdict.steps.length > 0 && (
        <>
          <RunCurves {...props} chosen={chosen} />
          <LayerMap key={its.attempt} {...props} view={its} chosen={chosen} />
        </>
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
              linkOf={(each) => address.with({ ...UNZOOMED, finding: idOf(each) })}
            />
          )}
        </div>
        {chain && <Chain view={its} finding={chosen} />}
      </div>
      {Object.keys(props.run.tags).length > 0 && (
        <Card title="Tags">
          <Tags tags={Object.entries(props.run.tags)} />
        </Card>
      )}
      <Problems problems={verdict.problems} caveats={[...verdict.caveats, ...unchecked(verdict.unchecked)]} />
    </div>
  );
}

/** It stays the same while a running job adds findings. */
const idOf = (finding: Finding) =>
  [finding.kind, finding.rank, finding.step, evidenceOf(finding).watchpoint ?? finding.node].join(":");

const isCutOff = ({ run, view }: PageProps) => run.ending === "cut off" && view.attempt === undefined;

function Status(props: PageProps & { brief: boolean }) {
  const { run, summary, view, verdict, brief } = props;
  const sofar = verdict.finished ? "" : " so far";
  const look = lookOf(summary);
  const subject = view.attempt === undefined ? "run" : "attempt";
  const titles = {
    warning: summary.first_finding?.abandoned
      ? `The run's history has no fault${sofar}, but an abandoned step has one`
      : `No fault was found${sofar}, but this ${subject} has ${counted(summary.warnings, "warning")}`,
    healthy: `No fault was found${sofar}`,
    incomplete: `No fault was found${sofar}, but ${isCutOff(props) ? "the job was cut off" : "some data is missing"}`,
    fault: `This ${subject} has ${counted(summary.faults, "fault")}`,
  };
  if (brief) {
    return (
      <section class={`card answer verdict ${toneOf(look)}`} aria-label="Verdict">
        <header>
          <h1>{titles[look]}</h1>
          <span class="muted">{extentOf(verdict)}</span>
        </header>
      </section>
    );
  }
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

function unchecked(rules: Verdict["unchecked"]): string[] {
  const lacking = [...new Set(rules.flatMap(({ needs }) => needs))].join(" or ");
  const names = rules.map(({ rule }) => rule).join(", ");
  return rules.length ? [`Not checked, since the dump has no ${lacking}: ${names}.`] : [];
}
