import { useState } from "preact/hooks";
import { useAnswer } from "../api/answers";
import { type Failure, signOut } from "../api/client";

export function SignOut() {
  const session = useAnswer("session", {}).data;
  const [error, setError] = useState("");
  if (!session?.signed_in) return null;
  return (
    <>
      {error && (
        <span class="bad" role="alert">
          You are still signed in. {error}
        </span>
      )}
      <button type="button" class="quiet" onClick={() => signOut().catch(({ message }: Failure) => setError(message))}>
        Sign out
      </button>
    </>
  );
}
