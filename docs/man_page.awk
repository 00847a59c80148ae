# Reshapes a page of the manual for lowdown to set as a man page. Takes `-v name='NAME - SUMMARY'`.

NR == 1 { print "# NAME\n\n" name "\n\n# DESCRIPTION"; next }
/^```/ { in_code = !in_code }
in_code { print; next }
/^## / { print toupper(substr($0, 2)); next }
/^###/ { print substr($0, 2); next }

# A table is too wide for a terminal, so each row becomes an entry in a list.
!/^\|/ { columns = 0; print; next }
!columns { columns = split($0, heading, / *\| */) - 1; next }
/^\| *---/ { next }
{
    split($0, cell, / *\| */)
    text = ""
    for (i = 3; i <= columns; i++) {
        if (columns == 3 || heading[i] == "Meaning")
            text = cell[i] text
        else if (cell[i] != "")
            text = text " " heading[i] ": " cell[i] "."
    }
    print cell[2] "\n: " text "\n"
}
