import { useWhole } from "../api/answers";
import type { Comparison } from "../api/types";
import type { PageProps } from "../shell/page";
import { Choice, Entry, Stepper } from "../ui/controls";
import { Problems } from "../ui/Problems";
import { Empty, Loaded } from "../ui/States";
import { Departure } from "./Departure";
import { Growth } from "./Growth";
import { Unmatched } from "./Unmatched";

export function ComparePage({ run, verdict, address }: PageProps) {
  const runs = useWhole("runs", {}, (page) => page);
  const others = (runs.data?.items ?? [])
    .filter((each) => each.tensors && each.run !== run.run)
    .map((each) => each.run);
  const [other, tolerance] = [address.text("other"), address.text("tolerance")];
  const [rank, step] = [address.whole("rank"), address.whole("step")];
  const asked = { run: run.run, other_run: other ?? "", rank, step, tolerance: tolerance ? Number(tolerance) : null };
  const answer = useWhole("runs/{run}/comparison", other ? asked : null, (found) => found.growth);
  const shown = (found: Comparison) => (
    <>
      <Departure found={found} />
      <Problems problems={found.problems} caveats={found.caveats} />
      {found.growth.items.length > 0 && <Growth found={found} />}
      {found.unmatched.items.length > 0 && <Unmatched found={found} />}
    </>
  );
  return (
    <div class="stack">
      <div class="heading">
        <h1>Compare</h1>
        <div class="tools">
          <Choice
            label="With"
            value={other ?? ""}
            among={[["", "Choose a run"], ...others.map((each) => [each, each] as const)]}
            set={(value) => address.set({ other: value || null })}
          />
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
      {other ? (
        <Loaded from={answer} waiting="Comparing. This reads both dumps.">
          {shown}
        </Loaded>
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
