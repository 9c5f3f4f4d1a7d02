import { split } from "../text/words";

/** A long name or path, which may wrap after any of its separators. */
export function Breakable({ text }: { text: string }) {
  return <>{text.split(/(?<=[/.])/).flatMap((part, at) => (at ? [<wbr key={at} />, part] : part))}</>;
}

/** A node's name: its end first, and its scope in small print below. */
export function Name({ name, href }: { name: string; href?: string }) {
  const [scope, leaf] = split(name);
  const end = <Breakable text={leaf} />;
  return (
    <span class="name" title={name}>
      {href ? <a href={href}>{end}</a> : <span>{end}</span>}
      {scope && (
        <small>
          <Breakable text={scope.slice(0, -1)} />
        </small>
      )}
    </span>
  );
}
