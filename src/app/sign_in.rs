//! One-time links to the portal, and the sessions that they begin.

use serde_json::json;

use super::App;
use crate::model::{Period, Result, Seconds, Timestamp};
use crate::reports::Templates;
use crate::site::credentials::{self, Credential, Kind, LINK_MINUTES};
use crate::site::directory::URL_FILE;
use crate::site::people::People;
use crate::site::server::DEFAULT_ADDRESS;
use crate::site::{Caller, Power};
use crate::{db, mail};

/// So that the sign-in form cannot be used to flood someone.
const LINKS_AT_ONCE: i64 = 3;

impl App {
    /// At the address that the settings give, or else where the service last listened.
    pub(super) fn sign_in_link(&self, secret: &str) -> String {
        let listened = || std::fs::read_to_string(self.site.directory.join(URL_FILE)).ok();
        let url = self.site.settings.server.url.clone().or_else(listened);
        let url = url.unwrap_or_else(|| format!("http://{DEFAULT_ADDRESS}"));
        format!("{}/login/{secret}", url.trim_end_matches('/'))
    }

    /// Anyone may ask, so it does the same to all appearances whether or not the name or address is known.
    pub fn mail_link(&self, who: &str) -> Result<()> {
        let (mut db, settings, now) = (self.site.db()?, &self.site.settings, self.clock.now());
        let people = People::load(&db, &settings.people)?;
        let by_address = people
            .members
            .values()
            .find(|member| member.email.as_ref().is_some_and(|email| email.eq_ignore_ascii_case(who)));
        let user = by_address.map_or(who, |member| &member.username);
        let has_account = |caller: &Caller| {
            caller.uid != Caller::NO_ID && caller.uid >= 1_000 && caller.uid != nix::unistd::geteuid().as_raw()
        };
        let is_known = self
            .caller_named(&db, user, Power::Read)?
            .is_some_and(|caller| people.members.contains_key(user) || has_account(&caller));
        if !is_known || !settings.mail.is_on() || mail::address_of(&settings.mail, &people, user).is_none() {
            return Ok(());
        }
        db::write(&mut db, |db| {
            if mail::sign_ins_since(db, user, now - Seconds::MINUTE * LINK_MINUTES)? >= LINKS_AT_ONCE {
                return Ok(());
            }
            let link = self.sign_in_link(mail::SECRET_TO_COME);
            let facts = json!({ "name": people.name_of(user), "minutes": LINK_MINUTES, "link": link });
            let key = format!("{}{user}/{}", mail::SIGN_IN, mail::sign_ins_since(db, user, Timestamp::EPOCH)?);
            mail::post(db, now, &Templates::load(&self.site)?.message("sign-in.txt", key, user, &facts)?).map(drop)
        })
    }

    /// Uses a link up, and gives the secret of a new session.
    pub fn sign_in(&self, link: &str) -> Result<Option<String>> {
        let now = self.clock.now();
        db::write(&mut self.site.db()?, |db| {
            let Some(Credential { id, user, .. }) = credentials::find(db, link, &[Kind::Link], now)? else {
                return Ok(None);
            };
            credentials::revoke(db, id, now)?;
            let valid = Period { start: now, end: now + self.site.settings.server.session_lasts };
            let session = self
                .caller_named(db, &user, Power::Read)?
                .map(|_| credentials::issue(db, Kind::Session, &user, "browser", valid));
            Ok(session.transpose()?.map(|(_, secret)| secret))
        })
    }
}
