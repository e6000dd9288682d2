/** What stands in for content that is loading, absent or failed. */

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type Answer, isTransient } from "../answers";
import { type ApiError, download, type Request } from "../api";

export const sentence = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

export function Loading({ what }: { what: string }) {
  return (
    <div class="placeholder" role="status" aria-busy="true">
      <span class="spinner" />
      <p>{what}…</p>
    </div>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="placeholder">
      <h3>{title}</h3>
      {children}
    </div>
  );
}

export function Failure({ error, retry }: { error: ApiError; retry?: () => void }) {
  const waiting = retry && isTransient(error);
  return (
    <div class="failure" role="alert">
      <strong>{sentence(error.message)}</strong>
      {error.remedy && <p>{error.remedy}</p>}
      {waiting && <p>Trying again…</p>}
      {retry && !waiting && (
        <button type="button" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  );
}

export function Loaded<T>(props: {
  answer: Answer<T>;
  what: string;
  children: (data: T) => ComponentChildren;
}) {
  const { data, error, loading, reload } = props.answer;
  if (data !== undefined)
    return (
      <div class="loaded" aria-busy={loading}>
        {props.children(data)}
      </div>
    );
  return error ? <Failure error={error} retry={reload} /> : <Loading what={props.what} />;
}

/** Something that an answer lacks. */
export const Caveat = ({ children }: { children: ComponentChildren }) => (
  <p class="caveat">{children}</p>
);

export function Download(props: { request: Request; name: string; children: ComponentChildren }) {
  const [state, setState] = useState<"ready" | "busy" | ApiError>("ready");
  const start = () => {
    setState("busy");
    download(props.request, props.name).then(() => setState("ready"), setState);
  };
  return (
    <>
      <button type="button" onClick={start} disabled={state === "busy"}>
        {props.children}
      </button>
      {typeof state === "object" && (
        <span class="bad" role="alert">
          {sentence(state.message)}
        </span>
      )}
    </>
  );
}
