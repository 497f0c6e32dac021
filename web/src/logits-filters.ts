// What the engine's token loop calls to have logits changed. Rust holds only a filter's number.

type Filter = (row: number, tokens: Uint32Array, logits: Float32Array) => void;

const filters = new Map<number, Filter>();
let count = 0;

/** @internal */
export function filterLogits(number: number, row: number, tokens: Uint32Array, logits: Float32Array): void {
  filters.get(number)?.(row, tokens, logits);
}

/** @internal A throw would end the runtime, so the filter's first error is thrown after the work. */
export async function withFilter<T>(filter: Filter, work: (number: number) => Promise<T>): Promise<T> {
  const number = count++;
  const errors: unknown[] = [];
  filters.set(number, (...step) => {
    try {
      filter(...step);
    } catch (error) {
      errors.push(error);
    }
  });
  const result = await work(number).finally(() => filters.delete(number));
  if (errors.length) throw errors[0];
  return result;
}
