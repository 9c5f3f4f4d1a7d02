import { split } from "../text/words";

/** The open scopes. Going to one closes those inside it. */
export function Crumbs({ path, linkOf }: { path: string[]; linkOf: (scope: string) => string }) {
  return (
    <nav class="crumbs" aria-label="Open scopes">
      {["", ...path].map((scope, at) => (
        <a key={scope} href={linkOf(scope)} aria-current={at === path.length ? "location" : undefined}>
          {split(scope)[1] || "Top"}
        </a>
      ))}
    </nav>
  );
}
