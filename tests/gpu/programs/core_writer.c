// Writes a CUDA core file from the structures of NVIDIA's own header, so that no offset here is ours.
#include <cudacoredump.h>
#include <elf.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scene.h"

#define GRID 7
#define CONTEXT 0x1000
#define MODULE 0x2000

static FILE *out;
static Elf64_Shdr *sections;
static size_t count;
static const struct scene *scene;
static const char strings[] = "\0NVIDIA H100\0GH100\0sm_90";
static const char names[] = "\0.shstrtab\0.strtab\0.cudbg";

static size_t section(uint32_t type, size_t link, size_t info, const void *data, size_t size, size_t row) {
  sections[count] = (Elf64_Shdr){19, type, 0, 0, ftell(out), size, link, info, 1, row};
  if (data) fwrite(data, 1, size, out);
  else fseek(out, size, SEEK_CUR);
  return count++;
}

// Rows are as long as the header has them, as the oldest driver wrote them, or longer as a later one may.
static size_t table(uint32_t type, size_t link, size_t info, const void *rows, size_t n, size_t size, size_t oldest) {
  size_t row = scene->rows == OLDEST ? oldest : scene->rows == LONGER ? size + 24 : size;
  char *data = memset(malloc(n * row + 1), 0xEE, n * row);
  for (size_t i = 0; i < n; i++) memcpy(data + i * row, (char *)rows + i * size, row < size ? row : size);
  size_t index = section(type, link, info, data, n * row, row);
  free(data);
  return index;
}
#define TABLE(type, link, info, rows, n) table(CUDBG_SHT_##type, link, info, rows, n, sizeof *(rows), sizeof *(rows))
#define GROWN(type, link, info, rows, n, first_new) \
  table(CUDBG_SHT_##type, link, info, rows, n, sizeof *(rows), offsetof(__typeof__(*(rows)), first_new))

// Each block has a multiprocessor of its own. In the last, thread 37 faults.
static void block(size_t units, uint32_t number) {
  int is_last = number == scene->blocks - 1;
  CudbgCTATableEntry entry = {.gridId64 = GRID, .blockIdxX = number};
  size_t blocks = GROWN(CTA_TABLE, units, number, &entry, 1, clusterIdxX);
  CudbgWarpTableEntry warps[64] = {0};
  for (uint32_t w = 0; w < scene->warps; w++) {
    int faults = scene->exception && is_last && w == 1;
    warps[w] = (CudbgWarpTableEntry){faults ? scene->error_pc : 0, w, ~0u, ~0u, .errorPCValid = faults && scene->error_pc, .numRegs = 16};
  }
  size_t warp_table = GROWN(WP_TABLE, blocks, 0, warps, scene->warps, numRegs);
  for (uint32_t w = 0; w < scene->warps; w++) {
    int is_early = number == 0 && w == 0;
    CudbgThreadTableEntry lanes[32];
    for (uint32_t l = 0; l < 32; l++) {
      uint64_t pc = is_early ? scene->entry : scene->pc;
      lanes[l] = (CudbgThreadTableEntry){pc, pc - scene->entry, l, w * 32 + l, .callDepth = !is_early && scene->return_address};
      if (is_last && w == 1 && l == 5) lanes[l].exception = scene->exception;
    }
    size_t lane_table = GROWN(LN_TABLE, warp_table, w, lanes, 32, cbuThreadState);
    for (uint32_t l = 0; l < 32; l++) {
      uint32_t registers[16] = {0};
      section(CUDBG_SHT_DEV_REGS, lane_table, l, registers, sizeof registers, 4);
      section(CUDBG_SHT_DEV_PRED, lane_table, l, registers, 8 * 4, 4);
      CudbgBacktraceTableEntry call = {scene->return_address - scene->entry, scene->return_address};
      TABLE(BT, lane_table, l, &call, lanes[l].callDepth);
    }
  }
}

static void gpu(void) {
  CudbgDeviceTableEntry device = {1, 13, 19, .numSMs = scene->blocks + 1, 64, 32, 255, 8, 9, 0, 16};
  size_t devices = GROWN(DEV_TABLE, 0, 0, &device, 1, numUniformRegsPrWarp);
  CudbgContextTableEntry context = {.contextId = CONTEXT};
  size_t contexts = TABLE(CTX_TABLE, devices, 0, &context, 1);
  CudbgModuleTableEntry module = {MODULE};
  size_t modules = TABLE(MOD_TABLE, contexts, 0, &module, 1);
  if (scene->cubin_size) section(CUDBG_SHT_RELF_IMG, modules, 0, scene->cubin, scene->cubin_size, 0);
  CudbgGridTableEntry grid = {GRID, CONTEXT, 0x3000, scene->entry, MODULE, .gridStatus = 2, 16, scene->blocks, 1, 1, scene->warps * 32, 1, 1};
  GROWN(GRID_TABLE, devices, 0, &grid, scene->entry != 0, clusterDimX);
  CudbgSmTableEntry units[200] = {0};
  for (uint32_t i = 0; i <= scene->blocks; i++) units[i].smId = i;
  if (!scene->blocks) units[0] = (CudbgSmTableEntry){.exception = scene->exception, scene->error_pc != 0, scene->error_pc};
  size_t unit_table = GROWN(SM_TABLE, devices, 0, units, scene->blocks + 1, exception);
  for (uint32_t i = 0; i < scene->blocks; i++) block(unit_table, i);
}

int write_core(const char *path, const struct scene *wanted) {
  if (!(out = fopen(path, "wb"))) return 1;
  scene = wanted;
  size_t most = 16 + scene->blocks * (2 + scene->warps * 97);
  sections = calloc(most, sizeof *sections);
  count = 1;
  fseek(out, sizeof(Elf64_Ehdr) + (scene->sections_last ? 0 : most * sizeof *sections), SEEK_SET);
  sections[section(SHT_STRTAB, 0, 0, names, sizeof names, 0)].sh_name = 1;
  sections[section(SHT_STRTAB, 0, 0, strings, sizeof strings, 0)].sh_name = 11;
  if (scene->memory) section(CUDBG_SHT_GLOBAL_MEM, 0, 0, NULL, scene->memory, 0);
  gpu();
  Elf64_Ehdr header = {
      {0x7F, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT, 0x33, 7}, ET_CORE, 0xBE, EV_CURRENT,
      .e_shoff = scene->sections_last ? (size_t)ftell(out) : sizeof header, .e_ehsize = sizeof header,
      .e_shentsize = sizeof *sections, .e_shnum = count < SHN_LORESERVE ? count : 0, .e_shstrndx = 1};
  if (!header.e_shnum) sections[0].sh_size = count;
  fseek(out, header.e_shoff, SEEK_SET);
  fwrite(sections, sizeof *sections, count, out);
  rewind(out);
  fwrite(&header, sizeof header, 1, out);
  free(sections);
  return fclose(out);
}
