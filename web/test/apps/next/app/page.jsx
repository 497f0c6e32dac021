"use client";

import { useEffect } from "react";

// A static import, so that the package is also evaluated on the server, when the page is prerendered.
import { runners } from "../runners.js";

export default function Page() {
  useEffect(() => {
    globalThis.runners = runners;
  }, []);
  return <p>Next.js</p>;
}
