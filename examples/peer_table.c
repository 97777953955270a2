/* Reads a neighbour's memory through a window's peer table, in C, on the host back end.
 *
 *   symmctl run -n 4 -- peer_table
 */

#include <stdio.h>
#include <stdlib.h>
#include <symm/symm.h>

static void Check(symm_result_t result) {
  if (result == SYMM_OK) return;
  fprintf(stderr, "peer_table: %s: %s\n", symm_result_name(result), symm_last_error());
  exit(1);
}

static int Number(const char* variable) {
  const char* text = getenv(variable);
  return text != NULL ? (int)strtol(text, NULL, 10) : -1;
}

int main(void) {
  const symm_group_options_t options = {.struct_size = sizeof(options),
                                        .name = getenv("SYMM_GROUP"),
                                        .rank = Number("RANK"),
                                        .size = Number("WORLD_SIZE"),
                                        .device = SYMM_DEVICE_HOST};
  symm_client_t* client = NULL;
  symm_group_t* group = NULL;
  symm_window_t* window = NULL;
  symm_window_info_t info = {.struct_size = sizeof(info)};
  Check(symm_client_connect(NULL, &client));
  Check(symm_group_join(client, &options, &group));
  Check(symm_window_allocate(group, sizeof(int), "greeting", &window));
  Check(symm_window_get_info(window, &info));

  *(int*)info.data = 100 + options.rank;
  Check(symm_barrier(group, NULL));
  const int next = (options.rank + 1) % options.size;
  printf("rank %d read %d from rank %d\n", options.rank, *(const int*)info.peers[next], next);

  /* A slower neighbour can still read our buffer: it lasts until every rank has released it. */
  Check(symm_window_release(window, NULL));
  Check(symm_group_leave(group));
  Check(symm_client_close(client));
  return 0;
}
