import type { Attempt } from "../api/types";
import { span } from "../text/numbers";
import type { Address } from "./address";

/** These name a place in what was shown, which another attempt may lack. */
const UNPLACED = Object.fromEntries(
  ["finding", "offset", "other_step", "first_rank", "last_rank", "first_step", "last_step"].map((name) => [name, null]),
);

/** The run's history, or one attempt. The page stays at its rank and step if the choice has them. */
export function AttemptChoice({ attempts, address }: { attempts: Attempt[]; address: Address }) {
  const choose = (text: string) => {
    const shown = text ? attempts.filter((each) => each.attempt === Number(text)) : attempts.map(keptOf);
    const [rank = -1, step = -1] = [address.whole("rank"), address.whole("step")];
    address.set({
      ...UNPLACED,
      attempt: text || null,
      rank: shown.some((each) => each.ranks.includes(rank)) ? rank : null,
      step: shown.some((each) => hasStep(each, step)) ? step : null,
    });
  };
  return (
    <select
      class="attempts"
      aria-label="Attempt"
      title="The job was started several times. Its history is the latest attempt, after the steps that it resumed"
      value={address.whole("attempt") ?? ""}
      onChange={(event) => choose(event.currentTarget.value)}
    >
      <option value="">History of {attempts.length} attempts</option>
      {attempts.map((each) => (
        <option key={each.attempt} value={each.attempt}>
          {titleOf(each)}
        </option>
      ))}
    </select>
  );
}

export function titleOf({ attempt, first_step: first, last_step: last, abandoned_from: from }: Attempt): string {
  if (first === null || last === null) return `Attempt ${attempt}: no steps`;
  const fate = from === null || from > last ? "" : from <= first ? ", abandoned" : `, abandoned from ${from}`;
  return `Attempt ${attempt}: ${span("step", first, last)}${fate}`;
}

/** What the history has of it. */
const keptOf = (attempt: Attempt): Attempt =>
  attempt.abandoned_from === null ? attempt : { ...attempt, last_step: attempt.abandoned_from - 1 };

const hasStep = ({ first_step: first, last_step: last }: Attempt, step: number) =>
  first !== null && last !== null && first <= step && step <= last;
