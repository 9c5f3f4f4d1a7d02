import { useEffect, useState } from "preact/hooks";
import { SIGNED_OUT } from "../api/client";
import { RunsPage } from "../runs/RunsPage";
import { useAddress } from "./address";
import { RunShell } from "./RunShell";
import { SignIn } from "./SignIn";
import "./shell.css";

export function App() {
  const address = useAddress();
  const [signedOut, setSignedOut] = useState(false);
  useEffect(() => {
    const told = () => setSignedOut(true);
    addEventListener(SIGNED_OUT, told);
    return () => removeEventListener(SIGNED_OUT, told);
  }, []);

  const [first, run] = address.parts;
  if (signedOut) return <SignIn done={() => setSignedOut(false)} />;
  if (first === "runs" && run !== undefined) return <RunShell key={run} name={run} address={address} />;
  return <RunsPage address={address} />;
}
