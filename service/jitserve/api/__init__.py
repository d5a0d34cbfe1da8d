"""HTTP: routes, codecs and the two ways in which an inference request can arrive."""
