/* Fills, indexes and queries a database in memory. */
#include <sqlite3.h>
#include <stdio.h>

static int show(void *unused, int count, char **values, char **names)
{
    for (int i = 0; i < count; i++)
        printf("%s=%s\n", names[i], values[i]);
    return 0;
}

int main(void)
{
    sqlite3 *database;
    return sqlite3_open(":memory:", &database) ||
           sqlite3_exec(database,
                        "create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 5000)"
                        "  select i, printf('%x', i * i) as h from n;"
                        "create index by_h on t(h);"
                        "select count(*), max(h), sum(i) filter (where h like '%a%') from t;"
                        "select json_group_array(r) from (select rank() over (order by h) r from t limit 5);"
                        "select date('2000-01-01', '+90 days'), round(sqrt(2), 5);",
                        show, 0, 0);
}
