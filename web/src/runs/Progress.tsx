import type { Run } from "../api/types";
import { whole } from "../text/numbers";
import { ago, useAge } from "../text/times";

/** After so long with no sign of life, a job is no longer called live. */
const LIVE_SECONDS = 120;

export const lastSeenOf = (run: Run): string => run.last_seen ?? run.updated;

export function Progress({ run }: { run: Run }) {
  const { progress, finished, last_step, silence } = run;
  const age = useAge(lastSeenOf(run));
  const step = last_step === null ? "" : `, at step ${last_step}`;
  if (silence) {
    return (
      <span class="progress" title={silence}>
        Watcher silent{step}
      </span>
    );
  }
  if (progress.measured_parts < progress.parts) {
    return (
      <span class="progress" title="A part is one rank's step, or a piece of a large one">
        <progress aria-label="Parts measured" value={progress.measured_parts} max={progress.parts} />
        {whole(progress.measured_parts)} of {whole(progress.parts)} parts
      </span>
    );
  }
  if (run.ending === "cut off" || (finished && run.is_stalled)) return <span class="progress">Stopped{step}</span>;
  if ((finished || run.ending) && !progress.busy) return <span class="progress">Finished</span>;
  if (run.is_stalled) return <span class="progress">Stalled{step}</span>;
  if (!finished && !run.ending && age > LIVE_SECONDS) {
    return (
      <span class="progress">
        Last seen {ago(age)}
        {step}
      </span>
    );
  }
  return (
    <span class="progress">
      <span class="pulse" />
      {finished || run.ending ? "Checking" : last_step === null ? "Waiting for steps" : `Live${step}`}
    </span>
  );
}
