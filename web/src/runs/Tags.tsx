import { queryOf } from "../shell/address";

/** Each leads to the runs that have it too. */
export function Tags({ tags, most = tags.length }: { tags: [string, string][]; most?: number }) {
  const all = tags.map(([key, value]) => `${key}=${value}`);
  const chip = (tag: string) => (
    <a key={tag} class="tag" title={tag} href={`#/runs${queryOf({ match: tag })}`}>
      {tag}
    </a>
  );
  return (
    <div class="tags">
      {all.slice(0, most).map(chip)}
      {all.length > most && (
        <details>
          <summary>{all.length - most} more</summary>
          <div class="tags">{all.slice(most).map(chip)}</div>
        </details>
      )}
    </div>
  );
}
