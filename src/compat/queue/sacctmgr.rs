//! The one question that workflow tools put to `sacctmgr` before they submit: which accounts a user has.

use super::layout::{Field, Layout, field};
use super::{HELP, VERSION, ask, print};
use crate::app::Client;
use crate::app::queue::{QueueReply, QueueRequest};
use crate::compat::options::{Operands, Spec, flag};
use crate::model::{Error, Result};
use crate::site::Caller;

const OPTIONS: &[Spec] = &[
    flag(&["noheader"], 'n', "No titles"),
    flag(&["parsable2"], 'P', "Separate columns with |"),
    flag(&["associations"], 's', ""),
    VERSION,
    HELP,
];

const FIELDS: &[Field<[String; 2]>] = &[
    field(' ', "User", "User", |[user, _]| user.clone()),
    field(' ', "Account", "Account", |[_, account]| account.clone()),
];

pub fn run(client: &Client, arguments: &[String]) -> Result<u8> {
    let usage = "sacctmgr [OPTION...] list user|assoc [NAME] [format=User,Account]";
    let Some(parsed) = super::parse(usage, OPTIONS, arguments, Operands::Anywhere)? else { return Ok(0) };
    let words: Vec<&str> = parsed.operands.iter().map(String::as_str).collect();
    let ["list" | "show", "user" | "users" | "assoc" | "association" | "associations", conditions @ ..] =
        words.as_slice()
    else {
        let help = "change accounts with `coreyear accounts`; \
                    for a Slurm cluster's own, run Slurm's sacctmgr by its full path";
        return Err(Error::input("this sacctmgr only lists a user's accounts", help));
    };
    let (mut user, mut format) = (Caller::this_process().user, "User,Account");
    for condition in conditions.iter().filter(|word| !["where", "withassoc"].contains(word)) {
        match condition
            .split_once('=')
            .map_or(("name".to_owned(), *condition), |(key, value)| (key.to_lowercase(), value))
        {
            (key, columns) if key == "format" => format = columns,
            (key, name) if ["name", "names", "user", "users"].contains(&key.as_str()) => user = name.to_owned(),
            _ => {
                return Err(Error::input(
                    format!("the condition {condition} is not known here"),
                    format!("usage: {usage}"),
                ));
            }
        }
    }
    let column = |column: &str| match column.split_once('%').unwrap_or((column, "10")) {
        (name, _) if parsed.has("parsable2") => format!("{name}:|"),
        (name, width) => format!("{name}:.{width} "),
    };
    let columns = Vec::from_iter(format.split(',').map(column)).join(",");
    let Some(QueueReply::Accounts(accounts)) = ask(client, QueueRequest::Accounts(user.clone()))?.pop() else {
        return Err(super::no_answer());
    };
    let rows = Vec::from_iter(accounts.into_iter().map(|account| [user.clone(), account]));
    print(&Layout::by_names("sacctmgr", FIELDS, columns.trim_end_matches('|'))?.render(&rows, !parsed.has("noheader")))
        .map(|()| 0)
}
