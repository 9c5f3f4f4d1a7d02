/** Panning and zooming, by pointer, wheel and keys. */
import { useRef, useState } from "preact/hooks";
import type { Rectangle } from "./layout";

const [SMALLEST, LARGEST, DRAG_PIXELS, KEY_PIXELS] = [0.03, 2, 4, 80];
const PANS: Record<string, [number, number]> = {
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
  ArrowLeft: [1, 0],
  ArrowRight: [-1, 0],
};

export function useViewport(whole: { width: number; height: number }) {
  const frame = useRef<HTMLDivElement>(null);
  const [view, setView] = useState({ x: 0, y: 0, scale: 1 });
  const drag = useRef<{ x: number; y: number; moved: boolean } | undefined>(undefined);
  const room = () => frame.current?.getBoundingClientRect() ?? new DOMRect();

  const pan = (across: number, down: number) => setView((now) => ({ ...now, x: now.x + across, y: now.y + down }));
  const zoom = (factor: number, x = room().width / 2, y = room().height / 2) =>
    setView((now) => {
      const scale = Math.max(SMALLEST, Math.min(LARGEST, now.scale * factor));
      return { scale, x: x - ((x - now.x) * scale) / now.scale, y: y - ((y - now.y) * scale) / now.scale };
    });
  /** Shows everything if that needs no scale below `least`, and else the part around the target. */
  const fit = (least = SMALLEST, target?: Rectangle) => {
    const { width, height } = room();
    const scale = Math.max(least, Math.min(1, width / whole.width, height / whole.height));
    const start = (seen: number, size: number, middle = 0) =>
      size * scale <= seen
        ? (seen - size * scale) / 2
        : Math.min(0, Math.max(seen - size * scale, seen / 2 - middle * scale));
    setView({
      scale,
      x: start(width, whole.width, target && target.x + target.width / 2),
      y: start(height, whole.height, target && target.y + target.height / 2),
    });
  };
  const reveal = (target: Rectangle) =>
    setView(({ x, y, scale }) => {
      const moved = (offset: number, seen: number, from: number, size: number) =>
        offset + from * scale >= 0 && offset + (from + size) * scale <= seen
          ? offset
          : seen / 2 - (from + size / 2) * scale;
      return {
        scale,
        x: moved(x, room().width, target.x, target.width),
        y: moved(y, room().height, target.y, target.height),
      };
    });

  const handlers = {
    onWheel(event: WheelEvent) {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      zoom(Math.exp(-pixels / (event.ctrlKey ? 100 : 500)), event.clientX - room().x, event.clientY - room().y);
    },
    onPointerDown(event: PointerEvent) {
      drag.current = event.button ? undefined : { x: event.clientX, y: event.clientY, moved: false };
    },
    onPointerMove({ clientX: x, clientY: y, buttons, pointerId }: PointerEvent) {
      const from = drag.current;
      if (!from || !buttons || (!from.moved && Math.hypot(x - from.x, y - from.y) < DRAG_PIXELS)) return;
      // With the pointer captured, the drag's end is no click on the box where it began.
      frame.current?.setPointerCapture(pointerId);
      drag.current = { x, y, moved: true };
      pan(x - from.x, y - from.y);
    },
    onKeyDown(event: KeyboardEvent) {
      const move = PANS[event.key];
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (move) pan(move[0] * KEY_PIXELS, move[1] * KEY_PIXELS);
      else if (event.key === "+" || event.key === "=") zoom(1.25);
      else if (event.key === "-") zoom(0.8);
      else if (event.key === "0") fit();
      else return;
      event.preventDefault();
    },
  };
  return { frame, view, handlers, zoom, fit, reveal };
}
