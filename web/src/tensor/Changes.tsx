import type { Difference } from "../api/types";
import type { Address } from "../shell/address";
import { counted, element, figure, whole } from "../text/numbers";
import { Facts } from "../ui/Facts";

/** What a difference comes to over the whole tensor, with a link to each of its largest changes. */
export function Changes({ found, address }: { found: Difference; address: Address }) {
  const attempt = address.whole("other_attempt");
  const rank = attempt === undefined ? "Rank" : `Attempt ${attempt}, rank`;
  const [largest] = found.largest;
  const finite = found.non_finite_count ? ", of finite pairs" : "";
  return (
    <section class="stack" aria-label="Changes">
      <Facts
        tiles
        facts={[
          ["The whole tensor, less that of", `${rank} ${found.other.rank}, step ${found.other.step}`],
          ["Changed", `${whole(found.changed_count)} of ${whole(found.count)}`],
          ["Largest", element(largest?.difference ?? 0)],
          ["NaN or Inf on either side", found.non_finite_count > 0 && counted(found.non_finite_count, "pair")],
          [`Mean |difference|${finite}`, figure(found.abs_mean_diff)],
          [`Largest relative${finite}`, figure(found.max_rel_diff)],
          [`Cosine${finite}`, figure(found.cosine, 7)],
        ]}
      />
      {largest && (
        <ol class="largest-changes" aria-label="Largest changes">
          {found.largest.map(({ position, value, other }) => (
            <li key={position.join()}>
              <a href={address.with({ cell: position.join(), slice: null })}>[{position.join(", ")}]</a> from{" "}
              {element(other, 9)} to {element(value, 9)}
            </li>
          ))}
        </ol>
      )}
    </section>
  );
}
