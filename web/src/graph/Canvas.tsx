import { useLayoutEffect, useMemo } from "preact/hooks";
import type { Box, Scope } from "../api/types";
import { counted } from "../text/numbers";
import { split } from "../text/words";
import { Icon } from "../ui/Icon";
import { Waiting } from "../ui/States";
import { drawingOf, useLayout } from "./layout";
import type { Paint } from "./paint";
import { useViewport } from "./viewport";

/** Names can still be read at this scale. */
const READABLE = 0.8;

interface Props {
  scope: Scope;
  paint: (box: Box) => Paint;
  linkOf: (box: Box) => string;
  isChosen: (box: Box) => boolean;
  holdsFault: (box: Box) => boolean;
  /** Where closing the scope leads. */
  close?: string;
}

export function Canvas({ scope, paint, linkOf, isChosen, holdsFault, close }: Props) {
  const drawing = useMemo(() => drawingOf(scope), [scope]);
  const layout = useLayout(drawing);
  const { frame, view, handlers, zoom, fit, reveal } = useViewport(layout ?? { width: 1, height: 1 });
  const chosen = drawing.boxes.findIndex(isChosen);
  const placed = drawing.boxes
    .flatMap((box, at) => (layout?.boxes[at] ? { box, at, place: layout.boxes[at] } : []))
    .sort((one, other) => one.place.y - other.place.y || one.place.x - other.place.x);

  useLayoutEffect(() => {
    const own = placed.filter(({ at }) => at < scope.boxes.items.length);
    const first = own.find(({ box }) => holdsFault(box)) ?? own[0];
    fit(READABLE, layout?.boxes[chosen] ?? first?.place);
  }, [layout]);
  useLayoutEffect(() => {
    // The drawing that had the focus went while this one was loading. Keys must work before it is laid out.
    if (chosen >= 0 && document.activeElement === document.body) frame.current?.focus({ preventScroll: true });
    if (layout?.boxes[chosen]) reveal(layout.boxes[chosen]);
  }, [layout, chosen]);

  const pressed = (event: KeyboardEvent) => {
    // The box that has the focus is about to go.
    if (event.key === "Enter" && (event.target as Element).matches(".box.scope"))
      setTimeout(() => frame.current?.focus());
    if (event.key === "Escape" && close) {
      frame.current?.focus();
      location.assign(close);
    } else handlers.onKeyDown(event);
  };
  const several = new Set(drawing.boxes.map((box) => box.graph)).size > 1;
  return (
    <div class="canvas">
      <div
        ref={frame}
        class="viewport"
        role="application"
        aria-label="Drawing"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it takes keys for panning and zooming
        tabIndex={0}
        {...handlers}
        onKeyDown={pressed}
      >
        {layout ? (
          <div class="world" style={{ transform: `translate(${view.x}px, ${view.y}px) scale(${view.scale})` }}>
            <svg width={layout.width} height={layout.height} aria-hidden="true">
              <marker
                id="head"
                viewBox="0 0 8 8"
                refX="7"
                refY="4"
                markerWidth="8"
                markerHeight="8"
                markerUnits="userSpaceOnUse"
                orient="auto"
              >
                <path d="M0 0l8 4-8 4z" />
              </marker>
              {drawing.arrows.map(({ source, target, control, inferred }, at) => (
                <path
                  key={at}
                  d={layout.paths[at]}
                  class={`arrow ${control || inferred ? "dashed" : ""} ${[source, target].includes(chosen) ? "chosen" : ""}`}
                />
              ))}
            </svg>
            {placed.map(({ box, at, place }) => {
              const { tone, text, afterUpdate, style } = paint(box);
              const elsewhere = at >= scope.boxes.items.length;
              const what =
                box.kind === "scope"
                  ? counted(box.operators ?? 0, "op")
                  : box.kind === "operator"
                    ? box.type
                    : box.kind;
              return (
                <a
                  key={`${box.graph} ${box.name}`}
                  href={linkOf(box)}
                  title={box.name}
                  draggable={false}
                  class={`box ${box.kind} ${tone} ${afterUpdate ? "after-update" : ""} ${elsewhere ? "elsewhere" : ""}`}
                  aria-current={at === chosen}
                  style={{
                    ...style,
                    left: `${place.x}px`,
                    top: `${place.y}px`,
                    width: `${place.width}px`,
                    height: `${place.height}px`,
                  }}
                  onFocus={(event) => event.currentTarget.matches(":focus-visible") && reveal(place)}
                >
                  <strong>
                    {box.kind === "scope" && <Icon name="scope" />}
                    <span>{split(box.name)[1]}</span>
                  </strong>
                  <small>
                    <span>
                      {elsewhere
                        ? box.outside
                          ? "outside"
                          : "other group"
                        : several
                          ? `${what}, graph ${box.graph}`
                          : what}
                    </span>
                    <b>{text}</b>
                  </small>
                  {holdsFault(box) && <i role="img" aria-label="A fault begins here" />}
                </a>
              );
            })}
          </div>
        ) : (
          <Waiting text="Laying out" />
        )}
      </div>
      {drawing.omitted > 0 && <p class="omitted">{counted(drawing.omitted, "more arrow")} not drawn</p>}
      <div class="zoom">
        <button type="button" aria-label="Zoom in" title="Zoom in (+)" onClick={() => zoom(1.25)}>
          <Icon name="plus" />
        </button>
        <button type="button" aria-label="Zoom out" title="Zoom out (-)" onClick={() => zoom(0.8)}>
          <Icon name="minus" />
        </button>
        <button type="button" aria-label="Fit the scope" title="Fit the scope (0)" onClick={() => fit()}>
          <Icon name="fit" />
        </button>
      </div>
    </div>
  );
}
