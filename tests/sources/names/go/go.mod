module names

go 1.16
