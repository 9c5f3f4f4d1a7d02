import type { Run } from "../api/types";
import { whole } from "../text/numbers";

export function Progress({ run: { progress, finished, last_step, silence } }: { run: Run }) {
  if (silence) {
    return (
      <span class="progress" title={silence}>
        Watcher silent{last_step !== null && `, at step ${last_step}`}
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
  if (finished && !progress.busy) return <span class="progress">Finished</span>;
  return (
    <span class="progress">
      <span class="pulse" />
      {finished ? "Checking" : last_step === null ? "Waiting for steps" : `Live, at step ${last_step}`}
    </span>
  );
}
