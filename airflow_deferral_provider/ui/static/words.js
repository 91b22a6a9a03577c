// Numbers and times, as the page writes them.

import { timeZone } from "./airflow.js";

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function span(milliseconds) {
  const seconds = Math.max(Math.floor(milliseconds / 1000), 0);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}

// In Airflow's zone, and with its day unless that is today.
export function clock(time, now) {
  const zone = { timeZone: timeZone() };
  const [then, today] = [time, now].map((each) => new Date(each).toLocaleDateString("en-CA", zone));
  const hour = new Date(time).toLocaleTimeString("en", { ...zone, timeStyle: "short", hourCycle: "h23" });
  return then === today ? hour : `${then} ${hour}`;
}
