/* Gathers defmt's interned strings. A string's id is the low 16 bits of its address. */
PROVIDE(_defmt_timestamp = __defmt_default_timestamp);
PROVIDE(_defmt_panic = __defmt_default_panic);
EXTERN(__defmt_default_timestamp);

SECTIONS
{
  /* Id 0 ends a sequence. Starting one byte into a page keeps every id off it, wherever the
     library is loaded. */
  .defmt : ALIGN(4096)
  {
    __DEFMT_MARKER_START = .;
    BYTE(0)
    *(.defmt.prim.*)
    *(.defmt.trace.* .defmt.debug.* .defmt.info.* .defmt.warn.* .defmt.error.*)
    KEEP(*(.defmt.end .defmt.end.*))
    *(.defmt.*)
  }
  ASSERT(SIZEOF(.defmt) < 4096, "a kernel can have at most 4095 defmt strings")

  /* A panic resets the statics in .data and .bss. Ours must survive that, so they are here, with
     room for a copy of .data as it was loaded. */
  .aicpu_state : ALIGN(64)
  {
    *(.aicpu_state)
    HIDDEN(__aicpu_initial_data = .);
    . += SIZEOF(.data);
  }
  HIDDEN(__aicpu_data_start = ADDR(.data));
  HIDDEN(__aicpu_data_end = ADDR(.data) + SIZEOF(.data));
  HIDDEN(__aicpu_bss_start = ADDR(.bss));
  HIDDEN(__aicpu_bss_end = ADDR(.bss) + SIZEOF(.bss));
}
/* Among the read-only sections, this one makes the code's segment writable on aarch64. */
INSERT AFTER .data;
