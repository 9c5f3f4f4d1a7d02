import type { ComponentChildren, ComponentType } from "preact";
import { useErrorBoundary, useState } from "preact/hooks";
import { Revision, useAnswer } from "../api/answers";
import { useEvents } from "../api/events";
import type { Run } from "../api/types";
import { ComparePage } from "../compare/ComparePage";
import { GraphPage } from "../graph/GraphPage";
import { OverviewPage } from "../overview/OverviewPage";
import { PassesPage } from "../passes/PassesPage";
import { Progress } from "../runs/Progress";
import { StatusBadge } from "../runs/StatusBadge";
import { TensorPage } from "../tensor/TensorPage";
import { TensorsPage } from "../tensors/TensorsPage";
import { Empty, Loaded } from "../ui/States";
import { WatchpointsPage } from "../watchpoints/WatchpointsPage";
import { AttemptChoice } from "./AttemptChoice";
import { type Address, type PageName, pageLink, type View } from "./address";
import { Frame } from "./Frame";
import { hasOnlyGraphs, type PageProps } from "./page";
import { ReportLink } from "./ReportLink";

const PAGES: Record<PageName, [string, ComponentType<PageProps>]> = {
  "": ["Overview", OverviewPage],
  graph: ["Graph", GraphPage],
  tensors: ["Tensors", TensorsPage],
  tensor: ["Tensor", TensorPage],
  watchpoints: ["Watchpoints", WatchpointsPage],
  compare: ["Compare", ComparePage],
  passes: ["Compiler passes", PassesPage],
};

export function RunShell({ name, address }: { name: string; address: Address }) {
  const first = useAnswer("runs/{run}", { run: name });
  const [told, setTold] = useState<Run | "deleted">();
  const connected = useEvents(name, (event) => {
    if (event.type === "run") setTold(event.run);
    if (event.type === "deleted") setTold("deleted");
  });
  const run = told === "deleted" ? undefined : (told ?? first.data);
  return (
    <Revision.Provider value={run ? revisionOf(run) : ""}>
      <Framed view={{ run: name, attempt: address.whole("attempt") }} {...{ run, address, connected }}>
        {told === "deleted" ? (
          <Empty title="This run was deleted">
            <a href="#/runs">See all runs</a>
          </Empty>
        ) : (
          <Loaded from={first}>{() => null}</Loaded>
        )}
      </Framed>
    </Revision.Provider>
  );
}

/** It changes whenever any answer about the run may have. */
const revisionOf = ({ progress, silence }: Run) =>
  [progress.revision, progress.busy, progress.queued_changes, silence].join(" ");

interface Props {
  run?: Run;
  view: View;
  address: Address;
  connected: boolean;
  /** What is shown while there is no run. */
  children: ComponentChildren;
}

function Framed({ run, view, address, connected, children }: Props) {
  const narrowed = view.attempt !== undefined;
  const history = useAnswer("runs/{run}/verdict", run ? { run: view.run } : null);
  const own = useAnswer("runs/{run}/verdict", run && narrowed ? view : null);
  const asked = narrowed ? own : history;
  // The verdict of the attempt that was in view before must not stand in for this one's.
  const verdict = asked.stale ? { ...asked, data: undefined } : asked;
  const ofAttempt = useAnswer("runs/{run}", run && narrowed ? view : null);
  const summary = narrowed ? (ofAttempt.stale ? undefined : ofAttempt.data) : run;
  const attempts = history.data?.attempts ?? [];

  const named = address.parts[2] ?? "";
  const page = Object.hasOwn(PAGES, named) ? (named as PageName) : "";
  const tabs: PageName[] =
    run && hasOnlyGraphs(run) ? ["", "graph", "passes"] : ["", "graph", "tensors", "watchpoints", "compare"];
  const tab = page === "tensor" ? "tensors" : page;
  const moment = { rank: address.whole("rank"), step: address.whole("step") };
  const bar = (
    <>
      <span class="run-name" title={view.run}>
        {view.run}
      </span>
      {attempts.length > 1 && <AttemptChoice attempts={attempts} address={address} />}
      {summary && <StatusBadge of={summary} />}
      {run && (
        <nav class="tabs" aria-label="Pages of this run">
          {tabs.map((each) => (
            <a key={each} href={pageLink(view, each, moment)} aria-current={each === tab ? "page" : undefined}>
              {PAGES[each][0]}
            </a>
          ))}
        </nav>
      )}
      {run && (run.progress.busy || !run.finished) && <Progress run={run} />}
    </>
  );
  const title = `${view.run}${narrowed ? `, attempt ${view.attempt}` : ""} · ${PAGES[page][0]}`;
  return (
    <Frame
      title={title}
      bar={bar}
      tools={run && <ReportLink view={view} />}
      connected={connected}
      full={page === "graph"}
    >
      {!run ? (
        children
      ) : narrowed && verdict.error?.code === "bad_request" ? (
        <Empty title="There is no such attempt">
          <p class="message">{verdict.error.message}</p>
          <a href={pageLink({ run: view.run })}>See the run's history</a>
        </Empty>
      ) : (
        // The key drops every answer that the page holds about another attempt.
        <Loaded key={view.attempt} from={verdict}>
          {(found) =>
            summary ? (
              <Page {...{ page, run, summary, view, address }} verdict={found} />
            ) : (
              <Loaded from={ofAttempt}>{() => null}</Loaded>
            )
          }
        </Loaded>
      )}
    </Frame>
  );
}

function Page({ page, ...props }: PageProps & { page: PageName }) {
  const [error, reset] = useErrorBoundary(console.error);
  const Chosen = PAGES[page][1];
  if (error) {
    return (
      <Empty title="This page could not be drawn">
        <p>This is a bug in Dumpline: {String(error)}</p>
        <button type="button" onClick={reset}>
          Try again
        </button>
      </Empty>
    );
  }
  return <Chosen {...props} />;
}
