-- Tables, an index, a trigger, a rollback, windows, JSON and full-text search.
create table item(id integer primary key, kind integer, name text);
create index by_kind on item(kind, name);
create table change(id);
create trigger note after update on item begin insert into change values (new.id); end;
with recursive number(n) as (values (1) union all select n + 1 from number where n < 100)
    insert into item select n, n % 7, printf('item %d', n) from number;
update item set name = upper(name) where kind = 3;
begin;
delete from item where id > 50;
rollback;
select count(*), sum(id), (select count(*) from change) from item;
select max(total) from (select sum(id) over (partition by kind order by id) as total from item);
select json_group_array(id) from (select id from item where name glob 'ITEM 1*' order by id);
create virtual table search using fts5(name);
insert into search select name from item where id <= 20;
select rowid from search where search match 'item AND 17';
select count(distinct zeroblob(id)) from item where id <= 25;
pragma integrity_check;
