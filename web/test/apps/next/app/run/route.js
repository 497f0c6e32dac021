import { load, tensor } from "tensorweft";

import { runLayer } from "../../layer.js";

export async function POST(request) {
  try {
    return Response.json(await runLayer({ load, tensor }, await request.json()));
  } catch (error) {
    return Response.json({ error: String(error) }, { status: 500 });
  }
}
