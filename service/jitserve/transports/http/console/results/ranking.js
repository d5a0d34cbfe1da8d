// The texts of a request, in the order that a reranker gave them.

import { rowList, scoreRow } from "./findings.js";

export const isRanked = ({ index, score }) => Number.isInteger(index) && Number.isFinite(score);

export function rankingView(ranked, texts) {
  const list = rowList(ranked.map(({ index, score }) => scoreRow(texts[index], score)));
  list.classList.add("ranked");
  return list;
}
