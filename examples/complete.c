/* Continues a text, with a language model that was exported with its tokenizer.
 *
 *   complete smollm2.pt2 "The capital of France is" 20
 */
#include <pumice/generator.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(pumice_status status) {
  if (status == PUMICE_OK) return;
  fprintf(stderr, "complete: %s\n", pumice_last_error());
  exit(2);
}

int main(int argc, char** argv) {
  pumice_generator* generator;
  pumice_generation_options* options;
  pumice_generation* answer;
  const int64_t* ids;
  const char* piece;
  size_t count, size;
  if (argc != 4) {
    fputs("usage: complete MODEL.pt2 TEXT NEW_TOKENS\n", stderr);
    return 2;
  }
  check(pumice_generation_options_create(&options));
  check(pumice_generation_options_set(options, "max_new_tokens", argv[3]));
  check(pumice_generator_load(argv[1], NULL, &generator));
  check(pumice_generator_encode(generator, argv[2], strlen(argv[2]), 1, &ids, &count));
  check(pumice_generator_generate(generator, ids, count, options, &answer));
  for (;;) {
    check(pumice_generation_next_text(answer, &piece, &size));
    if (piece == NULL) break;
    fwrite(piece, 1, size, stdout);
    fflush(stdout);
  }
  putchar('\n');
  pumice_generation_free(answer);
  pumice_generation_options_free(options);
  pumice_generator_free(generator);
  return 0;
}
