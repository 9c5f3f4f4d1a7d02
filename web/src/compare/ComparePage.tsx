import { useAnswer, useWhole } from "../api/answers";
import { titleOf } from "../shell/AttemptChoice";
import type { View } from "../shell/address";
import type { PageProps } from "../shell/page";
import { Choice, Entry, Stepper } from "../ui/controls";
import { Problems } from "../ui/Problems";
import { Empty, Loaded } from "../ui/States";
import { Departure } from "./Departure";
import { Growth } from "./Growth";
import { Unmatched } from "./Unmatched";

export function ComparePage({ view, verdict, address }: PageProps) {
  const runs = useWhole("runs", {}, (page) => page);
  const others = (runs.data?.items ?? [])
    .filter((each) => each.tensors && (each.run !== view.run || verdict.attempts.length > 1))
    .map((each) => each.run);
  const [other, tolerance] = [address.text("other"), address.text("tolerance")];
  const [rank, step] = [address.whole("rank"), address.whole("step")];
  const theirs = other ? { run: other, attempt: address.whole("other_attempt") } : undefined;
  const attempts = useAnswer("runs/{run}/verdict", other ? { run: other } : null);
  const among = attempts.stale ? [] : (attempts.data?.attempts ?? []);
  // A run is worth comparing with itself only in another attempt, so one is chosen: the latest that was abandoned.
  const choose = (name: string) => {
    const rest = name === view.run ? verdict.attempts.filter((each) => each.attempt !== view.attempt) : [];
    const attempt = rest.findLast((each) => each.abandoned_from !== null) ?? rest.at(-1);
    address.set({ other: name || null, other_attempt: attempt?.attempt });
  };
  return (
    <div class="stack">
      <div class="heading">
        <h1>Compare</h1>
        <div class="tools">
          <Choice
            label="With"
            value={other ?? ""}
            among={[["", "Choose a run"], ...others.map((each) => [each, each] as const)]}
            set={choose}
          />
          {among.length > 1 && (
            <Choice
              label="Its attempt"
              value={String(theirs?.attempt ?? "")}
              among={[["", "History"], ...among.map((each) => [String(each.attempt), titleOf(each)] as const)]}
              set={(value) => address.set({ other_attempt: value || null })}
            />
          )}
          <Stepper
            label="Rank"
            any="all"
            value={rank}
            among={verdict.ranks}
            set={(value) => address.set({ rank: value })}
          />
          <Stepper
            label="Step"
            any="all"
            value={step}
            among={verdict.steps}
            set={(value) => address.set({ step: value })}
          />
          <Entry
            label="Tolerance"
            hint="by dtype"
            size={9}
            value={tolerance ?? ""}
            set={(text) => address.set({ tolerance: text || null })}
          />
        </div>
      </div>
      {theirs ? (
        <Compared
          key={JSON.stringify(theirs)}
          views={[view, theirs]}
          options={{ rank, step, tolerance: tolerance ? Number(tolerance) : null }}
        />
      ) : (
        <section class="card">
          <Loaded from={runs}>
            {() => (
              <Empty
                title={others.length ? "Choose a run to compare with" : "This store has no other run with tensors"}
              >
                <p>Dumpline finds the first operator at which two runs part, and how the error grows from there.</p>
              </Empty>
            )}
          </Loaded>
        </section>
      )}
    </div>
  );
}

interface Props {
  views: [View, View];
  options: { rank?: number; step?: number; tolerance: number | null };
}

function Compared({ views, options }: Props) {
  const [ours, theirs] = views;
  const asked = { ...ours, other_run: theirs.run, other_attempt: theirs.attempt, ...options };
  const answer = useWhole("runs/{run}/comparison", asked, (found) => found.growth);
  return (
    <Loaded from={answer} waiting="Comparing. This reads both dumps.">
      {(found) => (
        <>
          <Departure found={found} views={views} />
          <Problems problems={found.problems} caveats={found.caveats} />
          {found.growth.items.length > 0 && <Growth found={found} view={ours} />}
          {found.unmatched.items.length > 0 && <Unmatched found={found} views={views} />}
        </>
      )}
    </Loaded>
  );
}
