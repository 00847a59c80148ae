/* Gathers the variables of one copy of the proxy: see program.c. */
SECTIONS
{
    .data : { *(.data.first) *(.data .data.rel* .bss .bss.* COMMON) *(.data.last) }
    .tdata : { *(.tdata.first) *(.tdata .tbss .tbss.*) *(.tdata.last) }
}
